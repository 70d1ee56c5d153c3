//! What is on the screen, and what each key does to it.

use std::collections::VecDeque;

use mcpfence_core::record::Verdict;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::details;
use super::feed::{MAX_CALLS, RecordedCall, Snapshot, Update};
use super::rates::Rates;
use crate::cli::approvals;
use crate::judge::ApprovalView;

const PAGE: isize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Panel {
    Sessions,
    Limits,
    Approvals,
    Calls,
}

impl Panel {
    /// From top to bottom.
    pub const ALL: [Self; 4] = [Self::Sessions, Self::Limits, Self::Approvals, Self::Calls];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Approve,
    Reject,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum KeyAction {
    Quit,
    Decide(Choice, String),
}

/// One row in full. It is a copy: whatever happens to the list, a decision is about what was shown.
pub(crate) struct Dialog {
    pub lines: Vec<String>,
    pub scroll: usize,
    pub approval: Option<String>,
    /// What `y` will confirm.
    pub asking: Option<Choice>,
}

pub(crate) struct Screen {
    pub snapshot: Snapshot,
    pub unreachable: Option<String>,
    pub rates: Rates,
    pub focus: Panel,
    pub dialog: Option<Dialog>,
    /// The result of the last decision, until the next key.
    pub notice: Option<Result<String, String>>,
    pub only_stopped: bool,
    /// The calls that came during a pause, if there is one.
    pub held: Option<VecDeque<RecordedCall>>,
    /// Newest first.
    calls: VecDeque<RecordedCall>,
    selected: [usize; Panel::ALL.len()],
}

impl Screen {
    pub fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot,
            unreachable: None,
            rates: Rates::default(),
            focus: Panel::Approvals,
            dialog: None,
            notice: None,
            only_stopped: false,
            held: None,
            calls: VecDeque::new(),
            selected: Default::default(),
        }
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::Snapshot(snapshot) => {
                let chosen = self.selected_approval().map(|approval| approval.id.clone());
                let mut ids = snapshot.approvals.iter().map(|approval| &approval.id);
                if let Some(index) = ids.position(|id| Some(id) == chosen.as_ref()) {
                    self.selected[Panel::Approvals as usize] = index;
                }
                self.snapshot = *snapshot;
                self.unreachable = None;
            }
            Update::Unreachable(cause) => self.unreachable = Some(cause),
            Update::Effects(effects) => {
                for effect in effects {
                    let mut calls = self.held.iter_mut().flatten().chain(&mut self.calls);
                    if let Some(call) = calls.find(|call| Some(call.seq) == effect.call) {
                        call.effect = Some(effect.into());
                    }
                }
            }
            Update::Calls(calls) => {
                for call in calls {
                    self.rates
                        .count(call.time, call.record.verdict != Verdict::Allow);
                    self.add(call);
                }
            }
        }
    }

    fn add(&mut self, call: RecordedCall) {
        // A selection below the top stays with its call.
        if self.held.is_none() && self.selected[Panel::Calls as usize] > 0 && self.shows(&call) {
            self.selected[Panel::Calls as usize] += 1;
        }
        let calls = self.held.as_mut().unwrap_or(&mut self.calls);
        calls.push_front(call);
        calls.truncate(MAX_CALLS);
    }

    fn shows(&self, call: &RecordedCall) -> bool {
        let would = call.record.would.unwrap_or_default();
        let strictest = would.max(call.record.verdict);
        !self.only_stopped || strictest != Verdict::Allow
    }

    pub fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        self.calls.iter().filter(|call| self.shows(call))
    }

    pub fn row_count(&self, panel: Panel) -> usize {
        match panel {
            Panel::Sessions => self.snapshot.sessions.len(),
            Panel::Limits => self.snapshot.limits.len(),
            Panel::Approvals => self.snapshot.approvals.len(),
            Panel::Calls => self.calls().count(),
        }
    }

    pub fn selected(&self, panel: Panel) -> usize {
        self.selected[panel as usize].min(self.row_count(panel).saturating_sub(1))
    }

    fn selected_approval(&self) -> Option<&ApprovalView> {
        self.snapshot.approvals.get(self.selected(Panel::Approvals))
    }

    pub fn decided(&mut self, result: Result<ApprovalView, String>) {
        self.notice = Some(result.map(|decided| {
            self.snapshot.approvals.retain(|it| it.id != decided.id);
            let state = decided.state.as_str();
            format!("{} is {state}: {}", decided.id, decided.tool)
        }));
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<KeyAction> {
        self.notice = None;
        let chords = KeyModifiers::CONTROL | KeyModifiers::ALT;
        if key.modifiers.intersects(chords) {
            return match key.code {
                KeyCode::Char('c') => Some(KeyAction::Quit),
                _ => None,
            };
        }
        if self.dialog.is_some() {
            return self.press_in_dialog(key.code);
        }
        match key.code {
            KeyCode::Char('q') => return Some(KeyAction::Quit),
            KeyCode::Tab => self.move_focus(1),
            KeyCode::BackTab => self.move_focus(Panel::ALL.len() - 1),
            KeyCode::Enter => self.open(self.focus, None),
            KeyCode::Char('a') => self.open(Panel::Approvals, Some(Choice::Approve)),
            KeyCode::Char('r') => self.open(Panel::Approvals, Some(Choice::Reject)),
            KeyCode::Char('d') => {
                self.only_stopped = !self.only_stopped;
                self.selected[Panel::Calls as usize] = 0;
            }
            KeyCode::Char('p' | ' ') => match self.held.take() {
                Some(held) => {
                    for call in held.into_iter().rev() {
                        self.add(call);
                    }
                }
                None => self.held = Some(VecDeque::new()),
            },
            code => self.selected[self.focus as usize] = moved(self.selected(self.focus), code),
        }
        None
    }

    fn press_in_dialog(&mut self, code: KeyCode) -> Option<KeyAction> {
        let dialog = self.dialog.as_mut()?;
        let decidable = dialog.approval.is_some();
        match (code, dialog.asking) {
            (KeyCode::Char('y'), Some(decision)) => {
                return Some(KeyAction::Decide(decision, self.dialog.take()?.approval?));
            }
            (KeyCode::Char('a'), _) if decidable => dialog.asking = Some(Choice::Approve),
            (KeyCode::Char('r'), _) if decidable => dialog.asking = Some(Choice::Reject),
            (KeyCode::Esc | KeyCode::Char('q' | 'n'), _) | (KeyCode::Enter, None) => {
                self.dialog = None
            }
            _ => dialog.scroll = moved(dialog.scroll, code),
        }
        None
    }

    fn move_focus(&mut self, steps: usize) {
        self.focus = Panel::ALL[(self.focus as usize + steps) % Panel::ALL.len()];
    }

    fn open(&mut self, panel: Panel, asking: Option<Choice>) {
        let index = self.selected(panel);
        let lines = match panel {
            Panel::Sessions => self.snapshot.sessions.get(index).map(details::of_session),
            Panel::Limits => self.snapshot.limits.get(index).map(details::of_limit),
            Panel::Approvals => self.selected_approval().map(approvals::describe),
            Panel::Calls => self.calls().nth(index).map(details::of_call),
        };
        let approval = self
            .selected_approval()
            .filter(|_| panel == Panel::Approvals);
        let approval = approval.map(|approval| approval.id.clone());
        self.dialog = lines.map(|lines| Dialog {
            lines,
            scroll: 0,
            approval,
            asking,
        });
    }
}

/// The position after a key. Whoever uses it keeps it within the list.
fn moved(position: usize, code: KeyCode) -> usize {
    position.saturating_add_signed(match code {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::PageUp => -PAGE,
        KeyCode::PageDown => PAGE,
        KeyCode::Home => isize::MIN,
        KeyCode::End => isize::MAX / 2,
        _ => 0,
    })
}
