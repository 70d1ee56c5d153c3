//! Settles the files' rulings against counters and approvals: all is charged, or nothing.

use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::judge::Call;
use mcpfence_core::policy::{Charge, Finding, Retry, Ruling};
use mcpfence_core::record::{CallRecord, Observed, Verdict};

use super::approvals::ask::Answer;
use super::approvals::digest;
use super::approvals::requests::ApprovalRequest;
use super::limits::fleet::{Fleet, Operation};
use super::limits::hops::Paid;
use super::open_session::OpenSession;
use super::session::Session;

type Stop<'a> = (Verdict, Finding<'a>);

pub(crate) struct Settlement<'a> {
    session: &'a Session,
    call: &'a Call<'a>,
    /// Of the call's content, if it costs anything.
    hash: Option<blake3::Hash>,
    /// What earlier hops, or an earlier attempt, paid.
    paid: Paid,
    /// The session in which that was paid.
    payer: Option<Arc<OpenSession>>,
    receipts: Vec<Receipt<'a>>,
    approval: Option<Box<ApprovalRequest>>,
}

/// Charges that were made, with this host's time and the fleet store's.
struct Receipt<'a> {
    charges: Vec<Charge<'a>>,
    at: Timestamp,
    fleet_at: u64,
}

impl<'a> Settlement<'a> {
    pub(crate) fn new(session: &'a Session, call: &'a Call<'a>) -> Self {
        Self {
            session,
            call,
            hash: None,
            paid: Paid::default(),
            payer: None,
            receipts: Vec::new(),
            approval: None,
        }
    }

    /// Gives what stops the call, if anything does, and writes the verdicts into its record.
    pub(crate) fn settle(
        &mut self,
        mut rulings: Vec<Ruling<'a>>,
        record: &mut CallRecord,
    ) -> Option<Stop<'a>> {
        self.drop_what_is_paid(&mut rulings, record);
        let stop = self.enforce(&mut rulings, record).err();
        if let Some((verdict, finding)) = &stop {
            self.undo();
            record.verdict = *verdict;
            record.rule = Some(finding.rule.as_str().into());
            record.reason = Some(finding.reason.to_string());
        }
        for ruling in rulings.into_iter().filter(|ruling| !ruling.file.enforced()) {
            if let Err((verdict, finding)) = self.observe(ruling, stop.is_none()) {
                record.observed.push(Observed {
                    verdict,
                    rule: finding.rule.as_str().into(),
                    reason: Some(finding.reason.into_owned()),
                });
            }
        }
        stop
    }

    /// Gives back what was charged and used up, for a call that is not forwarded after all.
    pub(crate) fn undo(&mut self) {
        let Session { shared, owners, .. } = self.session;
        for Receipt {
            charges,
            at,
            fleet_at,
        } in self.receipts.drain(..)
        {
            shared.counters.refund(owners, &charges, at);
            let _ = Fleet::apply(shared.fleet.as_ref(), Operation::Refund(fleet_at), &charges);
        }
        if let Some(approval) = self.approval.take() {
            shared.return_approval(approval);
        }
        // What was paid elsewhere stays good for the retry.
        if let (Some(payer), Some(hash)) = (self.payer.take(), self.hash) {
            shared.credits.give(hash, &payer.info, self.paid.clone());
        }
    }

    /// Lets a later hop claim what this call paid, and gives that with the hash by which it is found.
    pub(crate) fn remember_charges_for_next_hop(self, seq: u64) -> Option<(blake3::Hash, Paid)> {
        let (hash, mut paid) = (self.hash?, self.paid);
        let charges = self
            .receipts
            .into_iter()
            .flat_map(|receipt| receipt.charges);
        paid.seq = seq;
        paid.payment.get_or_insert(seq);
        paid.counters
            .extend(charges.map(|charge| (charge.counter.scope, charge.key.into_owned())));
        let approval = self
            .approval
            .and_then(|request| Some((request.view.id, request.approver?)));
        paid.approval = approval.or(paid.approval);
        self.session
            .shared
            .hops
            .depart(hash, &self.session.open, paid.clone());
        Some((hash, paid))
    }

    fn drop_what_is_paid(&mut self, rulings: &mut [Ruling<'a>], record: &mut CallRecord) {
        let Session { shared, open, .. } = self.session;
        let costs = |ruling: &Ruling<'_>| ruling.approval.is_some() || !ruling.charges.is_empty();
        if self.call.continuation {
            for ruling in rulings {
                ruling.charges.clear();
                // Its first round may have passed before anything asked for approval.
                let is_enforced = ruling.file.enforced();
                ruling
                    .approval
                    .take_if(|_| !is_enforced || self.session.was_approved(self.call));
            }
        } else if rulings.iter().any(costs) {
            let hash = *self.hash.insert(digest::content_hash(self.call));
            let bytes = blake3::hash(self.call.raw);
            // Both are used up, or a call that was sent back through a hop would earn two repeats.
            let hop = shared.hops.arrive(hash, bytes, open);
            let credit = shared.credits.take(hash, &open.info);
            record.hop_of = hop.as_ref().map(|(_, paid)| paid.seq);
            record.continuation = credit.is_some();
            let earlier = credit.map(|paid| (Arc::clone(open), paid)).or(hop);
            let (payer, paid) = earlier.unzip();
            let mut paid: Paid = paid.unwrap_or_default();
            paid.bytes = Some(bytes);
            self.payer = payer;
            for ruling in rulings {
                ruling.charges.retain(|charge| !paid.covers(charge));
                if let Some((id, approver)) = &paid.approval
                    && approver.may_approve(open.info.caller.uid, &[ruling.file.approvers().into()])
                    && ruling.approval.take().is_some()
                {
                    record.approval = Some(id.clone());
                }
            }
            self.paid = paid;
        }
    }

    fn enforce(
        &mut self,
        rulings: &mut [Ruling<'a>],
        record: &mut CallRecord,
    ) -> Result<(), Stop<'a>> {
        let (mut charges, mut approvers, mut why) = (Vec::new(), Vec::new(), None);
        for ruling in rulings.iter_mut().filter(|ruling| ruling.file.enforced()) {
            if let Some(finding) = ruling.denial.take() {
                return Err(denied(finding));
            }
            if let Some(finding) = ruling.approval.take() {
                approvers.push(ruling.file.approvers().to_vec());
                why.get_or_insert(finding);
            }
            charges.append(&mut ruling.charges);
        }
        if let Some(why) = why {
            // Nobody is asked to approve a call that a limit would stop.
            self.check(&charges)?;
            self.approve(why, approvers, record)?;
        }
        self.charge(charges)
    }

    /// A file in observe mode stands alone, and counts the calls that it would have let through.
    fn observe(&mut self, ruling: Ruling<'a>, is_forwarded: bool) -> Result<(), Stop<'a>> {
        match (ruling.denial, ruling.approval) {
            (Some(finding), _) => Err(denied(finding)),
            (None, Some(finding)) => self
                .check(&ruling.charges)
                .and(Err((Verdict::Pending, finding))),
            (None, None) if is_forwarded => self.charge(ruling.charges),
            (None, None) => self.check(&ruling.charges),
        }
    }

    fn approve(
        &mut self,
        mut why: Finding<'a>,
        approvers: Vec<Vec<String>>,
        record: &mut CallRecord,
    ) -> Result<(), Stop<'a>> {
        let Session { shared, open, .. } = self.session;
        let (reason, retry) = match shared.ask_approval(&open.info, self.call, &why, approvers) {
            Answer::Granted(request) => {
                record.approval = Some(request.view.id.clone());
                record.rule = Some(why.rule.as_str().into());
                self.approval = Some(request);
                return Ok(());
            }
            Answer::Pending(id) => {
                record.approval = Some(id.clone());
                why.retry = Retry::Approved(id);
                return Err((Verdict::Pending, why));
            }
            Answer::Rejected { id, note } => {
                record.approval = Some(id);
                let note = note.map(|note| format!(": {note}")).unwrap_or_default();
                (
                    format!("An approver rejected this call{note}"),
                    Retry::Never,
                )
            }
            Answer::TooLarge => (
                "This call needs approval, and is too large to show to an approver.".into(),
                Retry::WithOtherArguments,
            ),
            Answer::TooMany => (
                "This call needs approval, and too many of this user's calls wait for one.".into(),
                Retry::Later,
            ),
        };
        Err(denied(Finding::new(why.rule, reason, retry)))
    }

    fn check(&self, charges: &[Charge<'a>]) -> Result<(), Stop<'a>> {
        let Session { shared, owners, .. } = self.session;
        shared.counters.check(owners, charges).map_err(denied)?;
        Fleet::apply(shared.fleet.as_ref(), Operation::Check, charges).map_err(denied)?;
        Ok(())
    }

    /// This host first, since its charges can always be given back.
    fn charge(&mut self, charges: Vec<Charge<'a>>) -> Result<(), Stop<'a>> {
        let Session { shared, owners, .. } = self.session;
        if charges.is_empty() {
            return Ok(());
        }
        let at = shared.counters.charge(owners, &charges).map_err(denied)?;
        let fleet_at = Fleet::apply(shared.fleet.as_ref(), Operation::Charge, &charges)
            .inspect_err(|_| shared.counters.refund(owners, &charges, at))
            .map_err(denied)?;
        self.receipts.push(Receipt {
            charges,
            at,
            fleet_at,
        });
        Ok(())
    }
}

fn denied(finding: Finding<'_>) -> Stop<'_> {
    (Verdict::Deny, finding)
}
