//! Threads for work that can hang, so that a call waits for it no longer than its deadline.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use parking_lot::Mutex;

/// A dead mount costs a thread for each try, so a user with this many stuck gets no more.
const MAX_OVERDUE: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Workers {
    idle: Mutex<Vec<Sender<Job>>>,
    /// A token for each job that is past its deadline, by user. The job holds a clone.
    overdue: Mutex<HashMap<Option<u32>, Vec<Arc<()>>>>,
}

impl Workers {
    /// `None` if the work is not done by the deadline.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        user: Option<u32>,
        deadline: Instant,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let patience = deadline.checked_duration_since(Instant::now())?;
        if self.overdue_of(user) >= MAX_OVERDUE {
            return None;
        }
        let idle = self.idle.lock().pop();
        let worker = idle.or_else(spawn)?;
        let (answer, answered) = mpsc::sync_channel(1);
        let token = Arc::new(());
        let held = Arc::clone(&token);
        let job = move || {
            let _ = answer.send(work());
            drop(held);
        };
        worker.send(Box::new(job)).ok()?;
        let result = answered.recv_timeout(patience).ok();
        match result {
            Some(_) => self.idle.lock().push(worker),
            None => self.overdue.lock().entry(user).or_default().push(token),
        }
        result
    }

    pub(crate) fn stop_idle_threads(&self) {
        self.idle.lock().clear();
    }

    fn overdue_of(&self, user: Option<u32>) -> usize {
        self.overdue.lock().get_mut(&user).map_or(0, |tokens| {
            tokens.retain(|token| Arc::strong_count(token) > 1);
            tokens.len()
        })
    }
}

fn spawn() -> Option<Sender<Job>> {
    let (sender, jobs): (_, Receiver<Job>) = mpsc::channel();
    let thread = std::thread::Builder::new().name("judge-worker".into());
    thread
        .spawn(move || jobs.into_iter().for_each(|job| job()))
        .ok()?;
    Some(sender)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_user_whose_work_hangs_is_cut_off_and_others_are_not() {
        let workers = Workers::default();
        let within = |millis| Instant::now() + Duration::from_millis(millis);
        let mut hanging = Vec::new();
        while workers.overdue_of(Some(1)) < MAX_OVERDUE {
            let (release, released) = mpsc::channel::<()>();
            assert_eq!(
                workers.run(Some(1), within(5), move || released.recv()),
                None
            );
            hanging.push(release);
        }
        assert_eq!(workers.run(Some(1), within(60_000), || 7), None);
        assert_eq!(workers.run(Some(2), within(60_000), || 7), Some(7));

        drop(hanging);
        let give_up = within(60_000);
        while workers.run(Some(1), give_up, || 7).is_none() {
            assert!(Instant::now() < give_up, "the user never recovered");
            std::thread::yield_now();
        }
    }
}
