//! Has a server's code examined, by a process with only that server's rights and view of the files.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use mcpfence_link::code::{CodeOrder, PATIENCE};
use mcpfence_link::process::ProcessKey;
use rustix::time::{ClockId, clock_gettime};

use super::facts;
use super::homes::variable;
use super::paths::Root;
use super::reader::Reader;
use crate::shared::MonitorShared;
use crate::sys::procfs::{self, Stat, Status};

pub(crate) fn examine(
    shared: &MonitorShared,
    key: ProcessKey,
    question: Vec<u8>,
) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + PATIENCE;
    let (order, root) = prepare(shared, key, question)
        .ok_or_else(|| io::Error::new(ErrorKind::NotFound, "its process had ended"))?;
    Reader::start("read-code", &order, &[root.as_fd()])?.findings(deadline)
}

fn prepare(
    shared: &MonitorShared,
    key: ProcessKey,
    question: Vec<u8>,
) -> Option<(CodeOrder, Root)> {
    let facts = facts::of(shared, key)?;
    let program = facts.program?;
    let root = Root::of(key.pid)?;
    let status = Status::of(key.pid).ok()?;
    let environment = procfs::environment(key.pid).ok()?;
    let order = CodeOrder {
        account: status.for_files,
        groups: status.gids,
        invocation: program.at_exec,
        started: start_of(key)?,
        home: program.home,
        search_path: variable(&environment, "PATH="),
        python_path: variable(&environment, "PYTHONPATH="),
        is_isolated: facts.may_be_in_container || !procfs::shares_namespace(key.pid, "user"),
        question,
    };
    Stat::again(key).ok().filter(|stat| !stat.is_dead())?;
    Some((order, root))
}

fn start_of(key: ProcessKey) -> Option<SystemTime> {
    let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    let started = Duration::from_secs(key.start / rustix::param::clock_ticks_per_second());
    SystemTime::now().checked_sub(since_boot.saturating_sub(started))
}
