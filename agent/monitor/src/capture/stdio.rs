//! A process has read something like a request from its standard input. The gate decides what it
//! is, and we do what that takes.

use std::io;

use mcpfence_ebpf::types::{Doubt, Event, Watched};
use mcpfence_link::channel::{Channel, Direction};
use mcpfence_link::hold::{
    FarEnd, FarEnds, HeldInput, HoldAsk, HoldError, HoldKind, InputBytes, Peeked, Release, Watch,
};
use mcpfence_link::message::Notice;

use super::exchange::{HoldExchange, NoVerdict};
use super::held::Held;
use super::inspect::{Descriptors, channel_id};
use super::restrict;
use super::splice::{self, ClientSide, Reads};
use super::step::SpliceStep;
use super::topology::{self, FarProcess};
use crate::container;
use crate::host::facts;
use crate::offers::Role;
use crate::shared::MonitorShared;
use crate::store::Reservation;
use crate::sys::procfs::Status;

const PEEK_BYTES: usize = 64 << 10;
/// A server answers within its first few writes, while a filter may write without end.
const REPORTED_WRITES: u32 = 16;

enum HoldOutcome {
    Spliced(Reservation),
    Released(Release),
}

struct StdioHold<'a> {
    shared: &'a MonitorShared,
    held: Held<'a>,
    watched: Watched,
    reads: Result<Reads, HoldError>,
    client: Option<ClientSide>,
}

pub(super) fn handle(shared: &MonitorShared, event: &Event) {
    let Ok(held) = Held::open(shared, event.hold) else {
        return;
    };
    // Otherwise another thread's event has settled the matter.
    let watched = shared.tables.watched(event.hold.pid);
    let Some(watched) = watched.filter(|watched| watched.input == event.hold.channel) else {
        return;
    };
    SpliceStep::Held.reach();
    let mut hold = StdioHold {
        shared,
        held,
        watched,
        reads: Ok(Reads::default()),
        client: None,
    };
    // Before all else, since until then anyone's SIGCONT lets it run on the bytes.
    if hold.held.kind() == HoldKind::Stopped {
        hold.freeze();
    }
    let notice = Notice::HeldInput(Box::new(hold.describe(event)));
    match HoldExchange::run(shared, &notice, |exchange| hold.serve(exchange)) {
        Ok((outcome, exchange)) => hold.close(outcome, &exchange),
        Err(why) => hold.held.give_up(why),
    }
}

impl StdioHold<'_> {
    fn freeze(&mut self) {
        let reads = self.held.freeze().and_then(|()| Reads::of(&self.held));
        self.reads = reads.map_err(|error| self.held.explain(&error));
    }

    fn describe(&self, event: &Event) -> HeldInput {
        HeldInput {
            process: facts::offer(self.shared, &self.held.process.stat, Role::Server),
            uid: event.hold.uid,
            kind: self.held.kind(),
            window: InputBytes {
                bytes: event.bytes().to_vec(),
                mid_line: event.hold.mid_line != 0,
            },
            reads: self.reads.as_ref().map(Reads::bytes).unwrap_or_default(),
            consumed: self.watched.consumed,
            fed_other: self.watched.fed_other != 0,
            was_bystander: self.shared.tables.is_bystander(event.hold.channel),
        }
    }

    fn serve(&mut self, exchange: &mut HoldExchange<'_>) -> Result<HoldOutcome, NoVerdict> {
        loop {
            match (exchange.next()?, &self.client) {
                (HoldAsk::FindClient, _) => {
                    let found = self
                        .find_client()
                        .map_err(|error| self.held.explain(&error));
                    exchange.answer(&found, &[])?;
                }
                (HoldAsk::Peek, Some(client)) => exchange.answer(&peek(&client.input), &[])?,
                (HoldAsk::Restrict, Some(_)) if self.held.may_be_traced() => {
                    let frozen = self.held.freeze();
                    let in_force = frozen.and_then(|()| restrict::held(self.shared, &self.held));
                    exchange.answer(&in_force.map_err(|it| self.held.explain(&it)), &[])?;
                }
                (HoldAsk::MakeChannels, Some(_)) if self.held.may_be_traced() => {
                    if let Some(session) = self.splice(exchange)? {
                        // The session is there to stay, whatever becomes of this gate.
                        let _ = exchange.next();
                        return Ok(HoldOutcome::Spliced(session));
                    }
                }
                (HoldAsk::Release(release), _) => return Ok(HoldOutcome::Released(release)),
                _ => return Err(exchange.reject_out_of_turn()),
            }
        }
    }

    fn find_client(&mut self) -> io::Result<Option<FarEnds>> {
        let descriptors = Descriptors::of(self.held.hold.pid)?;
        if descriptors.open.is_empty() {
            return Err(rustix::io::Errno::SRCH.into());
        }
        let input = self.copy_end(&descriptors, Direction::Read)?;
        let output = self.copy_end(&descriptors, Direction::Write)?;
        let (Some(input), Some(output)) = (input, output) else {
            return Ok(None);
        };
        let process = &self.held.process.stat;
        let uid = self.held.hold.uid;
        let is_piped = self.shared.tables.is_output(self.watched.input);
        let far = topology::peer(process, &self.watched, [&input, &output], is_piped);
        let scope = &self.shared.settings.scope;
        let behind = far
            .process()
            .and_then(|peer| container::streams_behind(scope, process, &self.watched, peer));
        let peer = match far {
            FarProcess::Client(client) => {
                FarEnd::Client(facts::offer(self.shared, &client, Role::Client))
            }
            FarProcess::Feeder(client) => {
                FarEnd::Feeder(facts::offer(self.shared, &client, Role::Client))
            }
            // Anyone can have root's init for a parent, and must not pass for root by it.
            FarProcess::Onlooker(Some(it))
                if Status::of(it.id.pid).is_ok_and(|status| status.uid == uid) =>
            {
                FarEnd::Onlooker(Some(facts::offer(self.shared, &it, Role::Client)))
            }
            FarProcess::Onlooker(_) => FarEnd::Onlooker(None),
        };
        let user = match &peer {
            FarEnd::Client(it) | FarEnd::Feeder(it) | FarEnd::Onlooker(Some(it)) => it.uid,
            FarEnd::Onlooker(None) => Some(uid),
        };
        self.client = Some(ClientSide {
            input,
            output,
            user,
            descriptors,
        });
        Ok(Some(FarEnds {
            peer,
            shares_output_with_shell: topology::shares_output_with_shell(process, &self.watched),
            behind,
            attached_to: container::attached_to(self.shared, process.id),
        }))
    }

    /// Our own checked copy of the input or the output. `None` if it has closed that.
    fn copy_end(
        &self,
        descriptors: &Descriptors,
        direction: Direction,
    ) -> io::Result<Option<Channel>> {
        let id = match direction {
            Direction::Read => self.watched.input,
            Direction::Write => self.watched.output,
        };
        let Some(alias) = descriptors.aliases(id, direction).into_iter().next() else {
            return Ok(None);
        };
        let channel = Channel::new(self.held.process.copy_descriptor(alias.fd)?, direction)?;
        Ok(Some(channel).filter(|channel| channel_id(channel) == id))
    }

    /// `None` if the process is as it was. The gate has then been told why.
    fn splice(
        &mut self,
        exchange: &mut HoldExchange<'_>,
    ) -> Result<Option<Reservation>, NoVerdict> {
        let Some(mut client) = self.client.take() else {
            return Ok(None);
        };
        if self.held.kind() == HoldKind::Running {
            self.freeze();
            match Descriptors::of(self.held.hold.pid) {
                Ok(descriptors) => client.descriptors = descriptors,
                Err(error) => self.reads = Err(self.held.explain(&error)),
            }
        }
        match &self.reads {
            Ok(reads) => splice::splice(self.shared, &self.held, reads, client, exchange),
            Err(error) => exchange.answer(&Err::<(), _>(error), &[]).map(|()| None),
        }
    }

    fn close(self, outcome: HoldOutcome, exchange: &HoldExchange<'_>) {
        let length = match outcome {
            HoldOutcome::Spliced(session) => {
                // The old channel stays armed, for whatever server a wrapper starts on it next.
                self.shared.tables.unwatch(self.held.hold.pid);
                let length = self.held.release();
                SpliceStep::Released.reach();
                session.finish(&self.shared.notices);
                length
            }
            HoldOutcome::Released(release) => {
                self.obey(release);
                self.held.release()
            }
        };
        // A gate that has died needs no answer.
        let _ = exchange.answer(&length, &[]);
    }

    fn obey(&self, release: Release) {
        let tables = &self.shared.tables;
        let pid = self.held.hold.pid;
        let input = self.held.hold.channel;
        match release {
            Release::UntilMcp => tables.dismiss_until_mcp(input),
            Release::Bystander(watch) => {
                self.watch_writes(watch);
                tables.dismiss_as_bystander(input);
            }
            Release::Attached(watch) => self.watch_writes(watch),
            Release::Unwatch => return self.shared.unwatch(pid, input),
            Release::Kill { .. } => self.held.kill_for_gate(),
            Release::Undecided | Release::Dismiss | Release::Exempt | Release::Reset => {}
        }
        match release {
            Release::Dismiss | Release::Exempt | Release::Kill { dismiss: true } => {
                self.shared.dismiss(pid, input)
            }
            _ => self.shared.strike(pid, input),
        }
    }

    fn watch_writes(&self, watch: Watch) {
        let doubt = match watch {
            Watch::AsBefore => return,
            Watch::Stop => Doubt::default(),
            Watch::Start { unread } => Doubt {
                consumed: self.watched.consumed.saturating_add(unread),
                reports_left: REPORTED_WRITES,
            },
        };
        self.shared.tables.doubt(self.held.hold.pid, doubt);
    }
}

/// Looks into the channel, without taking anything out.
fn peek(input: &Channel) -> Peeked {
    let has_ended = input.has_ended();
    let mut bytes = vec![0; PEEK_BYTES];
    let count = input.peek(&mut bytes).unwrap_or(0);
    bytes.truncate(count);
    Peeked { bytes, has_ended }
}
