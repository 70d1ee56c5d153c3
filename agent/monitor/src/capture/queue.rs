//! Decides which events are handled now. Only one thread can trace a process, and no user may
//! take all our threads or all the kernel's room for holds.

use std::collections::{HashMap, VecDeque};

use mcpfence_ebpf::types::{Event, Hold};

const RUNNING_PER_USER: usize = 64;
const WAITING_PER_USER: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum QueuePlace {
    Start,
    Wait,
    Refuse,
}

#[derive(Default)]
pub struct Queue {
    /// Each process that is being handled, and its user.
    running: HashMap<u32, u32>,
    waiting: VecDeque<Event>,
}

impl Queue {
    pub fn admit(&mut self, event: &Event) -> QueuePlace {
        let hold = &event.hold;
        if self.try_start(hold) {
            return QueuePlace::Start;
        }
        // An event only rings the bell: the table of holds has the thread's latest read.
        let bell = |it: &Hold| (it.tid, it.channel, it.action);
        if self.waiting.iter().any(|it| bell(&it.hold) == bell(hold)) {
            return QueuePlace::Wait;
        }
        let same_user = self.waiting.iter().filter(|it| it.hold.uid == hold.uid);
        if same_user.count() >= WAITING_PER_USER {
            return QueuePlace::Refuse;
        }
        self.waiting.push_back(*event);
        QueuePlace::Wait
    }

    /// Returns the events that may start now.
    pub fn finish(&mut self, pid: u32) -> Vec<Event> {
        let user = self.running.remove(&pid);
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut started = Vec::new();
        waiting.retain(|event| {
            let has_gained = event.hold.pid == pid || Some(event.hold.uid) == user;
            let starts = has_gained && self.try_start(&event.hold);
            if starts {
                started.push(*event);
            }
            !starts
        });
        if !waiting.is_empty() {
            self.waiting = waiting;
        }
        started
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    fn try_start(&mut self, hold: &Hold) -> bool {
        let same_user = self.running.values().filter(|&&uid| uid == hold.uid);
        let may = !self.running.contains_key(&hold.pid) && same_user.count() < RUNNING_PER_USER;
        if may {
            self.running.insert(hold.pid, hold.uid);
        }
        may
    }
}

#[cfg(test)]
mod tests {
    use mcpfence_ebpf::types::WINDOW;

    use super::*;

    fn event(uid: u32, pid: u32, tid: u32) -> Event {
        Event {
            hold: Hold {
                uid,
                pid,
                tid,
                ..Hold::default()
            },
            window_length: 0,
            window: [0; WINDOW],
        }
    }

    fn tids(events: Vec<Event>) -> Vec<u32> {
        events.iter().map(|event| event.hold.tid).collect()
    }

    #[test]
    fn a_process_has_its_events_in_turn_and_a_repeat_only_once() {
        let mut queue = Queue::default();
        assert_eq!(queue.admit(&event(1, 7, 7)), QueuePlace::Start);
        for tid in [8, 9, 8] {
            assert_eq!(queue.admit(&event(1, 7, tid)), QueuePlace::Wait);
        }
        assert_eq!(
            [(); 3].map(|()| tids(queue.finish(7))),
            [&[8][..], &[9], &[]]
        );
        assert!(queue.is_empty());
    }

    #[test]
    fn one_user_s_flood_leaves_room_for_another() {
        let mut queue = Queue::default();
        let flood = (RUNNING_PER_USER + WAITING_PER_USER) as u32;
        for pid in 0..flood {
            assert_ne!(queue.admit(&event(1, pid, pid)), QueuePlace::Refuse);
        }
        assert_eq!(queue.admit(&event(1, flood, flood)), QueuePlace::Refuse);
        assert_eq!(queue.admit(&event(2, flood, flood)), QueuePlace::Start);
        assert_eq!(tids(queue.finish(0)), [RUNNING_PER_USER as u32]);
    }
}
