//! Lets an event loop run a job that nearly always ends at once, and may yet hang.
//!
//! Handing such a job to a worker and back costs more than the job. So it runs on the loop's
//! thread, and if it has to wait after all, it is the loop that moves to another.

use std::cell::{Cell, RefCell};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mcpfence_link::ipc::is_readable_within;

/// The longest that a job's waits keep the loop's other work waiting.
const LOAN: Duration = Duration::from_millis(10);

struct Loan {
    ends: Instant,
    move_loop: Box<dyn FnOnce()>,
}

thread_local!(static CURRENT: RefCell<Option<Loan>> = const { RefCell::new(None) });

/// Gives `event_loop` back, unless it has moved. `move_away` gives it back if it cannot move.
pub(crate) fn lend<L: 'static>(
    event_loop: L,
    move_away: fn(L) -> Option<L>,
    job: impl FnOnce(),
) -> Option<L> {
    let waiting = Rc::new(Cell::new(Some(event_loop)));
    let moving = Rc::clone(&waiting);
    CURRENT.set(Some(Loan {
        ends: Instant::now() + LOAN,
        move_loop: Box::new(move || moving.set(moving.take().and_then(move_away))),
    }));
    job();
    CURRENT.take();
    waiting.take()
}

/// Whether there is something to read within `patience`. On a lent thread, it may end the loan.
pub(crate) fn wait_to_read(source: &impl AsFd, patience: Duration) -> bool {
    let Some(ends) = CURRENT.with_borrow(|loan| Some(loan.as_ref()?.ends)) else {
        return is_readable_within(source, patience);
    };
    let left = ends.saturating_duration_since(Instant::now()).min(patience);
    if !left.is_zero() && is_readable_within(source, left) {
        return true;
    }
    if let Some(loan) = CURRENT.take() {
        (loan.move_loop)();
    }
    is_readable_within(source, patience - left)
}

#[cfg(test)]
mod tests {
    use std::io::{PipeWriter, Write, pipe};

    use super::*;

    #[test]
    fn only_a_job_that_has_to_wait_moves_the_loop() {
        // The job can end only through the loop's going on elsewhere.
        fn answer_elsewhere(mut answers: PipeWriter) -> Option<PipeWriter> {
            answers.write_all(b"!").unwrap();
            None
        }
        let (source, answers) = pipe().unwrap();
        let answers = lend(answers, answer_elsewhere, || {}).unwrap();
        let wait = || assert!(wait_to_read(&source, Duration::from_secs(60)));
        assert!(lend(answers, answer_elsewhere, wait).is_none());
    }
}
