//! `mcpfence top`: a live view of sessions, calls, limits and approvals.

mod details;
mod draw;
mod feed;
mod grid;
mod panels;
mod rates;
mod state;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::feed::{Snapshot, Update};
use self::state::{Choice, KeyAction, Screen};
use super::output::SocketArg;
use crate::control::Client;

/// A flood of calls redraws the screen no more often than this.
const FRAME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// These end or suspend a process, so they wait until the terminal is as we found it.
const DEFERRED_SIGNALS: [Signal; 8] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGALRM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGTSTP,
];

enum WatchEnd {
    Quit,
    Signalled,
}

#[derive(clap::Args)]
#[command(after_help = "\
Keys: tab changes the panel, the arrows select, enter shows details, a approves, r rejects,
d shows only stopped calls, p pauses the calls, q quits.")]
#[command(after_long_help = "\
The first line shows whether a policy is enforced, the calls since the daemon started, and in red \
whatever needs attention. The second shows calls a second, with a red bar for each second in \
which a call was stopped. A third lists any hosted servers that are not inspected.

Limits turn yellow at 80% and red when full. `would deny` and `would ask` mark what a file in \
observe mode would have stopped. Control and invisible characters are shown as escapes.

Keys:
  Tab, Shift-Tab  Move to the next or the previous panel
  Arrows, j, k    Select a row; Page Up, Page Down, Home and End work too
  Enter           Show the selected row in full
  a, r            Show the marked request, then approve or reject it with y
  d               Show only the calls that were stopped, or would have been
  p, Space        Pause or resume the calls
  Esc, n          Go back
  q, Ctrl-C       Quit")]
pub(crate) struct Args {
    #[command(flatten)]
    socket: SocketArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "`top` needs a terminal; for a stream of calls use `mcpfence audit --follow`"
    );
    let client = Client::new(&args.socket.socket);
    let mut state = Screen::new(Snapshot::fetch(&client)?);
    let deferred = SigSet::from_iter(DEFERRED_SIGNALS);
    // Before the feed's threads start, since they inherit the mask.
    deferred.thread_block()?;
    let signals = SignalFd::new(&deferred)?;
    let updates = feed::start(&args.socket.socket);
    loop {
        let ending = watch(
            &mut ratatui::try_init()?,
            &mut state,
            &client,
            &updates,
            &signals,
        );
        ratatui::restore();
        if let WatchEnd::Quit = ending? {
            return Ok(ExitCode::SUCCESS);
        }
        // The signal takes effect here. We go on if it is ignored, or once we are continued.
        deferred.thread_unblock()?;
        deferred.thread_block()?;
    }
}

fn watch(
    terminal: &mut DefaultTerminal,
    state: &mut Screen,
    client: &Client,
    updates: &Receiver<Update>,
    signals: &SignalFd,
) -> anyhow::Result<WatchEnd> {
    let mut stale = true;
    loop {
        for update in updates.try_iter().take(feed::QUEUE) {
            state.update(update);
            stale = true;
        }
        if std::mem::take(&mut stale) {
            terminal.draw(|frame| draw::screen(frame, state, Timestamp::now()))?;
        }
        let has_event = await_event()?;
        if is_pending(signals) {
            return Ok(WatchEnd::Signalled);
        }
        if !has_event {
            continue;
        }
        stale = true;
        let action = match event::read()? {
            Event::Key(key) if key.kind == KeyEventKind::Press => state.press(key),
            _ => None,
        };
        match action {
            Some(KeyAction::Quit) => return Ok(WatchEnd::Quit),
            Some(KeyAction::Decide(decision, id)) => {
                let result = match decision {
                    Choice::Approve => client.approve(&id, None),
                    Choice::Reject => client.reject(&id, None),
                };
                state.decided(result.map_err(|error| format!("{error:#}")));
            }
            None => {}
        }
    }
}

fn is_pending(signals: &SignalFd) -> bool {
    let mut ready = [PollFd::new(signals, PollFlags::IN)];
    poll(&mut ready, Some(&Timespec::default())) == Ok(1)
}

/// Whether an event came within one frame.
fn await_event() -> io::Result<bool> {
    for patience in [Timespec::default(), FRAME] {
        let stdin = io::stdin();
        let mut input = [PollFd::new(&stdin, PollFlags::IN)];
        // A resize interrupts the wait, and is then an event.
        let _ = poll(&mut input, Some(&patience));
        if input[0].revents().contains(PollFlags::HUP) {
            // crossterm would spin on a terminal that is gone, and there is nothing to restore.
            std::process::exit(2);
        }
        if event::poll(Duration::ZERO)? {
            return Ok(true);
        }
    }
    Ok(false)
}
