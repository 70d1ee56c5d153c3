//! Turns the files' rulings into one verdict, for the daemon and for a replay alike.

use super::evaluate::Ruling;
use super::file::File;
use super::finding::Finding;
use super::limit::Charge;
use crate::record::Verdict;

/// The counters and approvals against which one call is settled.
pub trait Ledger<'a> {
    /// Whether an earlier hop or attempt of this call has made the charge.
    fn was_charged(&self, charge: &Charge<'a>) -> bool;

    /// Whether an earlier round, hop or attempt has an approval that this file accepts.
    fn was_approved(&mut self, file: &File) -> bool;

    /// Finds the first limit that the charges would pass, and charges nothing.
    fn check(&mut self, charges: &[Charge<'a>]) -> Result<(), Finding<'a>>;

    /// Makes all of the charges, or none.
    fn charge(&mut self, charges: Vec<Charge<'a>>) -> Result<(), Finding<'a>>;

    /// Uses an approval, or asks for one. `approvers` has a list for each file that wants it.
    fn approve(
        &mut self,
        why: Finding<'a>,
        approvers: Vec<Vec<String>>,
    ) -> Result<(), Objection<'a>>;
}

/// Why a call is denied, or must wait for approval.
#[derive(Debug)]
pub struct Objection<'a> {
    pub verdict: Verdict,
    pub finding: Finding<'a>,
}

impl<'a> Objection<'a> {
    pub fn pending(finding: Finding<'a>) -> Self {
        Self {
            verdict: Verdict::Pending,
            finding,
        }
    }
}

impl<'a> From<Finding<'a>> for Objection<'a> {
    fn from(finding: Finding<'a>) -> Self {
        Self {
            verdict: Verdict::Deny,
            finding,
        }
    }
}

#[derive(Debug)]
pub struct Settlement<'a> {
    /// What stops the call. Nothing is charged then, but an approval may have been used.
    pub enforced: Option<Objection<'a>>,
    /// What files in observe mode would have stopped it for.
    pub observed: Vec<Objection<'a>>,
}

/// `is_continuation` says that the server asked for this round of a call that has passed before.
/// Charges, and the approvals that are not needed again, are taken out of the rulings.
pub fn settle<'a>(
    rulings: &mut [Ruling<'a>],
    is_continuation: bool,
    ledger: &mut impl Ledger<'a>,
) -> Settlement<'a> {
    for ruling in rulings.iter_mut() {
        ruling
            .charges
            .retain(|charge| !is_continuation && !ledger.was_charged(charge));
        // A file in observe mode has had its say on the first round. An enforced one asks unless
        // that round was approved, since it may have passed before the file was loaded.
        let was_observed = is_continuation && !ruling.file.enforced;
        if ruling.approval.is_some() && (was_observed || ledger.was_approved(ruling.file)) {
            ruling.approval = None;
        }
    }
    let enforced = enforce(rulings, ledger).err();
    let mut observed = Vec::new();
    for ruling in rulings.iter_mut().filter(|ruling| !ruling.file.enforced) {
        observed.extend(observe(ruling, enforced.is_none(), ledger).err());
    }
    Settlement { enforced, observed }
}

/// The enforced files decide together: first their rules, then their limits, then an approver.
fn enforce<'a>(
    rulings: &mut [Ruling<'a>],
    ledger: &mut impl Ledger<'a>,
) -> Result<(), Objection<'a>> {
    let mut charges = Vec::new();
    let mut approvers = Vec::new();
    let mut why = None;
    for ruling in rulings.iter_mut().filter(|ruling| ruling.file.enforced) {
        if let Some(finding) = &ruling.denial {
            return Err(finding.clone().into());
        }
        if let Some(finding) = &ruling.approval {
            approvers.push(ruling.file.approvers().to_vec());
            why.get_or_insert(finding.clone());
        }
        charges.append(&mut ruling.charges);
    }
    if let Some(why) = why {
        // Nobody is asked to approve a call that a limit would stop.
        ledger.check(&charges)?;
        ledger.approve(why, approvers)?;
    }
    Ok(ledger.charge(charges)?)
}

/// A file in observe mode decides alone, and counts the calls that it would have let through.
fn observe<'a>(
    ruling: &mut Ruling<'a>,
    is_forwarded: bool,
    ledger: &mut impl Ledger<'a>,
) -> Result<(), Objection<'a>> {
    if let Some(finding) = &ruling.denial {
        return Err(finding.clone().into());
    }
    if is_forwarded && ruling.approval.is_none() {
        return Ok(ledger.charge(std::mem::take(&mut ruling.charges))?);
    }
    ledger.check(&ruling.charges)?;
    match &ruling.approval {
        Some(finding) => Err(Objection::pending(finding.clone())),
        None => Ok(()),
    }
}
