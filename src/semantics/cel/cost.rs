//! Kubernetes' cost limits, at about its prices. Whatever grows with its input is charged for, so they bound time and
//! memory too.

use super::{Error, Result};

/// What one expression may cost.
const CALL_LIMIT: u64 = 1_000_000;

/// Expressions that cost this much take about a millisecond.
const SLOW_COST: u64 = 20_000;

/// Costs are kept in tenths, since that is the price of a byte.
const TENTHS: u64 = 10;

pub(super) struct Meter {
    budget: u64,
    /// By the expression that is running.
    spent: u64,
    spent_earlier: u64,
}

impl Meter {
    pub(super) fn new(budget: u64) -> Self {
        Self {
            budget: budget.saturating_mul(TENTHS),
            spent: 0,
            spent_earlier: 0,
        }
    }

    /// For operations, and for the items of a new list or map.
    pub(super) fn steps(&mut self, count: usize) -> Result<()> {
        self.bytes(count.saturating_mul(TENTHS as usize))
    }

    /// For text that is read or written, and for values that are compared.
    pub(super) fn bytes(&mut self, count: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(count as u64);
        if self.spent > CALL_LIMIT * TENTHS {
            Err(Error::CostLimit)
        } else if self.spent > self.budget {
            Err(Error::Budget)
        } else {
            Ok(())
        }
    }

    /// For a pass over text that Kubernetes does not charge for, and that takes little time.
    pub(super) fn skim(&mut self, text: &str) -> Result<()> {
        self.bytes(text.len() / 32)
    }

    /// Whether the expressions that have ended were slow, so that the next is expected to be.
    pub(super) fn has_been_slow(&self) -> bool {
        self.spent_earlier > SLOW_COST * TENTHS
    }

    /// Ends an expression. Going over a limit is an error even if `||` or `&&` ignored it.
    pub(super) fn settle(&mut self) -> Result<()> {
        let verdict = self.bytes(0);
        self.spent_earlier = self.spent_earlier.saturating_add(self.spent);
        self.budget = self.budget.saturating_sub(std::mem::take(&mut self.spent));
        verdict
    }
}
