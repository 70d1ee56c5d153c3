//! Threads that the process cannot do without.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::JoinHandle;

/// Starts a thread whose panic ends the process. Sessions recover from a crash, but would wait
/// for ever on a process that lives on without this thread.
pub fn spawn_vital<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let builder = std::thread::Builder::new().name(name.to_owned());
    builder.spawn(|| abort_on_panic(work))
}

pub fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
}

type Job = Box<dyn FnOnce() + Send>;

/// Gives each job a vital thread that ends with it. One is started ahead, because a held process
/// would otherwise wait for that too.
pub struct JobThreads {
    name: &'static str,
    spare: Option<mpsc::Sender<Job>>,
}

impl JobThreads {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            spare: start_waiting(name).ok(),
        }
    }

    pub fn run(&mut self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = match self.spare.take() {
            Some(thread) => thread,
            None => start_waiting(self.name)?,
        };
        let sent = thread.send(Box::new(job));
        // If this fails, the next job tries again and gets the error.
        self.spare = start_waiting(self.name).ok();
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn start_waiting(name: &str) -> io::Result<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    spawn_vital(name, move || {
        if let Ok(job) = jobs.recv() {
            job();
        }
    })?;
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Arc, Barrier};

    use super::*;

    #[test]
    fn no_job_waits_for_another_or_shares_its_thread() {
        const JOBS: usize = 8;
        let mut threads = JobThreads::new("test");
        let all_running = Arc::new(Barrier::new(JOBS));
        let (ran_on, ids) = mpsc::channel();
        for _ in 0..JOBS {
            let all_running = all_running.clone();
            let ran_on = ran_on.clone();
            let started = threads.run(move || {
                all_running.wait();
                ran_on.send(std::thread::current().id()).unwrap();
            });
            started.unwrap();
        }
        drop(ran_on);
        assert_eq!(HashSet::<_>::from_iter(ids).len(), JOBS);
    }
}
