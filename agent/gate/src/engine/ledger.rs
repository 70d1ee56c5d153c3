//! The daemon's counters and approvals, as one call is settled against them.

use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::judge::{Call, CallKind};
use mcpfence_core::policy::{
    Charge, File, Finding, Ledger, Objection, Retry, RuleId, Ruling, Selection,
};
use mcpfence_core::record::CallRecord;

use super::approvals::ask::Answer;
use super::approvals::digest;
use super::approvals::requests::ApprovalRequest;
use super::limits::fleet::{Fleet, Operation};
use super::limits::hops::Paid;
use super::open_session::OpenSession;
use super::session::{PaidCall, Session};

pub(super) struct CallLedger<'a> {
    session: &'a Session,
    selection: &'a Selection,
    call: &'a Call<'a>,
    /// Of the call's content, if it costs anything.
    hash: Option<blake3::Hash>,
    /// What earlier hops, or an earlier attempt, paid.
    paid: Paid,
    /// The session in which that was paid.
    payer: Option<Arc<OpenSession>>,
    receipts: Vec<Receipt<'a>>,
    /// The approval that this call has used, and the rule that asked for it.
    approval: Option<(Arc<ApprovalRequest>, &'a RuleId)>,
    /// The request that this call opened, waits for, or passes on.
    approval_id: Option<String>,
}

/// Charges that were made, with this host's time and the fleet store's.
struct Receipt<'a> {
    charges: Vec<Charge<'a>>,
    at: Timestamp,
    fleet_at: u64,
}

impl<'a> CallLedger<'a> {
    pub(super) fn new(session: &'a Session, selection: &'a Selection, call: &'a Call<'a>) -> Self {
        Self {
            session,
            selection,
            call,
            hash: None,
            paid: Paid::default(),
            payer: None,
            receipts: Vec::new(),
            approval: None,
            approval_id: None,
        }
    }

    /// Takes over what this call paid at an earlier hop or attempt, and notes that in its record.
    pub(super) fn claim_earlier_payment(
        &mut self,
        rulings: &[Ruling<'a>],
        record: &mut CallRecord,
    ) {
        let is_free = rulings
            .iter()
            .all(|it| it.approval.is_none() && it.charges.is_empty());
        if is_free || self.call.continuation {
            return;
        }
        let Session { shared, open, .. } = self.session;
        let hash = digest::content_hash(self.call);
        let bytes = blake3::hash(self.call.raw);
        // Both are used up, or a call that was sent back through a hop would earn two repeats.
        if let Some(hop) = shared.hops.claim(hash, bytes, open, &shared.monitor) {
            record.hop_of = Some(hop.paid.seq);
            self.paid = hop.paid;
            self.payer = Some(hop.session);
        }
        if let Some(paid) = shared.credits.take(hash, &open.info) {
            record.continuation = true;
            self.paid = paid;
            self.payer = Some(Arc::clone(open));
        }
        self.paid.bytes = Some(bytes);
        self.hash = Some(hash);
    }

    pub(super) fn record_approval(&self, record: &mut CallRecord) {
        record.approval.clone_from(&self.approval_id);
        record.rule = self.approval.as_ref().map(|(_, rule)| rule.as_str().into());
    }

    /// Lets the call's later rounds pass on the approvals that this one has passed on.
    pub(super) fn remember_approvers(&self) {
        if let Some((_, approver)) = &self.paid.approval {
            self.session.note_approved(self.call, approver);
        }
        if let Some((request, _)) = &self.approval
            && let Some(approver) = &request.approver
        {
            self.session.note_approved(self.call, approver);
        }
    }

    /// Gives back what was charged and used up, for a call that is not forwarded after all.
    pub(super) fn undo(&mut self) {
        let Session { shared, owners, .. } = self.session;
        for receipt in self.receipts.drain(..) {
            shared.counters.refund(owners, &receipt.charges, receipt.at);
            // If the store is down the charge stays, which can only deny too much.
            let refund = Operation::Refund(receipt.fleet_at);
            let _ = Fleet::apply(shared.fleet.as_ref(), refund, &receipt.charges);
        }
        if let Some((request, _)) = self.approval.take() {
            shared.return_approval(request);
        }
        // What was paid elsewhere stays good for the retry.
        if let (Some(payer), Some(hash)) = (self.payer.take(), self.hash) {
            shared.credits.give(hash, &payer.info, self.paid.clone());
        }
    }

    /// Lets a later hop claim what this call paid. `None` if the call cost nothing.
    pub(super) fn remember_charges_for_next_hop(self, seq: u64) -> Option<PaidCall> {
        let hash = self.hash?;
        let mut paid = self.paid;
        paid.seq = seq;
        paid.payment.get_or_insert(seq);
        for charge in self.receipts.into_iter().flat_map(|it| it.charges) {
            paid.counters
                .push((charge.counter.scope, charge.key.into_owned()));
        }
        let request = self.approval.map(|(request, _)| request);
        if let Some(request) = &request
            && let Some(approver) = &request.approver
        {
            paid.approval = Some((request.view.id.clone(), approver.clone()));
        }
        let Session { shared, open, .. } = self.session;
        shared.hops.offer(hash, open, paid.clone());
        let resource_approval = request.filter(|_| self.call.kind == CallKind::Resource);
        Some(PaidCall {
            hash,
            paid,
            resource_approval,
        })
    }
}

impl<'a> Ledger<'a> for CallLedger<'a> {
    fn was_charged(&self, charge: &Charge<'a>) -> bool {
        self.paid.covers(charge)
    }

    fn was_approved(&mut self, file: &File) -> bool {
        let groups = [file.approvers().into()];
        if self.call.continuation {
            return self.session.was_approved(self.call, &groups);
        }
        let caller = self.session.open.info.caller.uid;
        if let Some((id, approver)) = &self.paid.approval
            && approver.may_approve(caller, &groups)
        {
            self.approval_id = Some(id.clone());
            return true;
        }
        false
    }

    fn check(&mut self, charges: &[Charge<'a>]) -> Result<(), Finding<'a>> {
        let Session { shared, owners, .. } = self.session;
        shared.counters.check(owners, charges)?;
        Fleet::apply(shared.fleet.as_ref(), Operation::Check, charges)?;
        Ok(())
    }

    /// This host first, since its charges can always be given back.
    fn charge(&mut self, charges: Vec<Charge<'a>>) -> Result<(), Finding<'a>> {
        let Session { shared, owners, .. } = self.session;
        if charges.is_empty() {
            return Ok(());
        }
        let at = shared.counters.charge(owners, &charges)?;
        let fleet_at = Fleet::apply(shared.fleet.as_ref(), Operation::Charge, &charges)
            .inspect_err(|_| shared.counters.refund(owners, &charges, at))?;
        self.receipts.push(Receipt {
            charges,
            at,
            fleet_at,
        });
        Ok(())
    }

    fn approve(
        &mut self,
        mut why: Finding<'a>,
        approvers: Vec<Vec<String>>,
    ) -> Result<(), Objection<'a>> {
        let Session { shared, open, .. } = self.session;
        let (reason, retry) =
            match shared.ask_approval(&open.info, self.call, &why, approvers, self.selection) {
                Answer::Granted(request) => {
                    self.approval_id = Some(request.view.id.clone());
                    self.approval = Some((request, why.rule));
                    return Ok(());
                }
                Answer::Pending(id) => {
                    self.approval_id = Some(id.clone());
                    why.retry = Retry::Approved(id);
                    return Err(Objection::pending(why));
                }
                Answer::Rejected { id, note } => {
                    self.approval_id = Some(id);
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
                    "This call needs approval, and too many of this user's calls wait for one."
                        .into(),
                    Retry::Later,
                ),
            };
        Err(Finding::new(why.rule, reason, retry).into())
    }
}
