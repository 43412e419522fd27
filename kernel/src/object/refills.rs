//! A budget as a list of refills: the sporadic server algorithm.
//!
//! The amounts always add up to the budget, and the first refill is the one in use. Each piece of time
//! that is used comes back one period after it became available.

use core::cell::Cell;

/// The most refills that are kept, which bounds every loop here.
pub const MAX_REFILLS: usize = 64;
/// A list of that length joins the refills that fall in the same one of so many parts of a period.
/// It then never fills up, which would put its last refill off again and again.
const PARTS: u64 = MAX_REFILLS as u64 - 4;

/// An amount of time that may be used from `time` on. Both are in ticks of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Refill {
    time: u64,
    amount: u64,
}

/// Zeroed memory is a budget that has not been set.
#[derive(Default)]
pub struct Budget {
    amount: Cell<u64>,
    /// 0 for round robin, where the budget is a time slice and the one refill is what is left of it.
    period: Cell<u64>,
    /// The length of the ring, and the part of it that is in use.
    capacity: Cell<u8>,
    first: Cell<u8>,
    count: Cell<u8>,
    /// The part of a period in which an overrun was last noted, counted from 1 and wrapping.
    last_overrun: Cell<u32>,
}

impl Budget {
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity.get().into()
    }

    #[inline]
    pub fn is_round_robin(&self) -> bool {
        self.period.get() == 0
    }
}

/// A budget that has been set, and the ring of its refills.
#[derive(Clone, Copy)]
pub struct Refills<'a> {
    pub(super) budget: &'a Budget,
    pub(super) ring: &'a [Cell<Refill>],
}

impl Refills<'_> {
    /// When the first refill may be used.
    #[inline]
    pub fn due(self) -> u64 {
        self.first().get().time
    }

    /// How much that refill has.
    #[inline]
    pub fn left(self) -> u64 {
        self.first().get().amount
    }

    /// Sets the budget. The ring has room for at least two refills. Of the new budget, `available` can
    /// be used from `due` on, and the rest a period later.
    pub fn set(self, amount: u64, period: u64, due: u64, available: u64) {
        let (budget, available) = (self.budget, available.min(amount));
        budget.amount.set(amount);
        budget.period.set(period);
        budget.capacity.set(self.ring.len() as u8);
        budget.first.set(0);
        budget.count.set(0);
        budget.last_overrun.set(0);
        self.push(due, available);
        if available < amount {
            self.push(due.saturating_add(period), amount - available);
        }
    }

    /// Starts a period now, with all the refills that are due.
    pub fn activate(self, now: u64) {
        if self.budget.is_round_robin() || self.due() > now {
            return;
        }
        let mut amount = self.left();
        while self.count() > 1 && self.at(1).get().time <= now {
            self.pop();
            amount += self.left();
        }
        self.first().set(Refill { time: now, amount });
    }

    /// Takes time that has been used, even if it was not available. No refill under `least` is left first.
    pub fn charge(self, used: u64, now: u64, least: u64) {
        let (total, period) = (self.budget.amount.get(), self.budget.period.get());
        if self.budget.is_round_robin() {
            let (time, amount) = (self.due(), self.left().saturating_sub(used));
            return self.first().set(Refill { time, amount });
        }
        if used >= total {
            let delay = (used / total).saturating_mul(period);
            for place in (0..self.count()).map(|position| self.at(position)) {
                let Refill { time, amount } = place.get();
                let time = time.saturating_add(delay);
                place.set(Refill { time, amount });
            }
        }
        let mut rest = used % total;
        while rest > 0 {
            let Refill { time, amount } = self.first().get();
            let piece = rest.min(amount);
            if piece == amount {
                self.pop();
            } else {
                self.first().set(Refill {
                    // Several cores can use time faster than it passes.
                    time: time.saturating_add(piece).min(now).max(time),
                    amount: amount - piece,
                });
            }
            self.add_refill(time.saturating_add(period), piece);
            rest -= piece;
        }
        while self.left() < least && self.count() > 1 {
            let small = self.first().get();
            self.pop();
            self.first().update(|next| small.joined_to(next));
        }
    }

    /// Notes that the budget has run out. False if it did less than a period ago, as a budget in several
    /// refills does after each.
    pub fn note_overrun(self, now: u64) -> bool {
        let (part, last) = (self.part(now) as u32, &self.budget.last_overrun);
        let part = part.wrapping_add(1);
        // Rounding can take a part or two off a whole period.
        let is_new = last.get() == 0 || u64::from(part.wrapping_sub(last.get())) >= PARTS - 2;
        if is_new {
            last.set(part);
        }
        is_new
    }

    /// Starts the next time slice of round robin.
    pub fn renew(self) {
        let (time, amount) = (self.due(), self.budget.amount.get());
        self.first().set(Refill { time, amount });
    }

    /// Whether the refills add up to the budget.
    pub fn is_whole(self) -> bool {
        let amounts = (0..self.count()).map(|position| self.at(position).get().amount);
        self.budget.is_round_robin() || amounts.sum::<u64>() == self.budget.amount.get()
    }

    fn add_refill(self, time: u64, amount: u64) {
        // The refill in use must not grow, or it would never end.
        if self.count() < 2 {
            return self.push(time, amount);
        }
        let place = self.at(self.count() - 1);
        let last = place.get();
        let is_near = || self.ring.len() == MAX_REFILLS && self.part(time) == self.part(last.time);
        if time <= last.time.saturating_add(last.amount)
            || self.count() == self.ring.len()
            || is_near()
        {
            place.set(last.joined_to(Refill { time, amount }));
        } else {
            self.push(time, amount);
        }
    }

    /// The number of the part of a period that `time` lies in.
    fn part(self, time: u64) -> u64 {
        time / (self.budget.period.get() / PARTS).max(1)
    }

    #[inline]
    fn count(self) -> usize {
        self.budget.count.get().into()
    }

    #[inline]
    fn first(&self) -> &Cell<Refill> {
        &self.ring[usize::from(self.budget.first.get())]
    }

    fn at(&self, position: usize) -> &Cell<Refill> {
        &self.ring[(usize::from(self.budget.first.get()) + position) % self.ring.len()]
    }

    fn push(self, time: u64, amount: u64) {
        self.at(self.count()).set(Refill { time, amount });
        self.budget.count.update(|count| count + 1);
    }

    fn pop(self) {
        (self.budget.first).update(|first| (first + 1) % self.ring.len() as u8);
        self.budget.count.update(|count| count - 1);
    }
}

impl Refill {
    /// One refill for both, so late that one core cannot reach the later one's amount before its time.
    fn joined_to(self, later: Self) -> Self {
        Self {
            time: later.time.saturating_sub(self.amount).max(self.time),
            amount: self.amount + later.amount,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const AMOUNT: u64 = 2000;
    const PERIOD: u64 = 10_000;
    const LEAST: u64 = 20;

    fn with_refills<T>(capacity: usize, work: impl FnOnce(Refills<'_>) -> T) -> T {
        let (budget, ring) = (&Budget::default(), &vec![Cell::default(); capacity]);
        let refills = Refills { budget, ring };
        refills.set(AMOUNT, PERIOD, 0, AMOUNT);
        work(refills)
    }

    /// Runs for `length` at most, as soon after `now` as the budget allows. Returns when, and for how long.
    fn run(refills: Refills<'_>, now: u64, length: u64) -> (u64, u64) {
        let start = now.max(refills.due());
        refills.activate(start);
        let length = length.min(refills.left());
        refills.charge(length, start + length, LEAST);
        (start, length)
    }

    #[test]
    fn each_piece_comes_back_a_period_after_its_start() {
        with_refills(4, |refills| {
            assert_eq!(run(refills, 0, 500), (0, 500));
            assert_eq!(run(refills, 3000, AMOUNT), (3000, 1500));
            assert_eq!(run(refills, 4500, AMOUNT), (PERIOD, 500));
            assert_eq!(run(refills, 10_500, AMOUNT), (PERIOD + 3000, 1500));
        });
    }

    #[test]
    fn an_excess_comes_out_of_later_periods() {
        with_refills(2, |refills| {
            refills.charge(1000 * AMOUNT + 500, PERIOD, LEAST);
            assert_eq!((refills.due(), refills.left()), (1000 * PERIOD, 1500));
        });
    }

    #[test]
    fn a_budget_in_two_refills_has_one_overrun_in_each_period() {
        with_refills(4, |refills| {
            let ends = (0..10).flat_map(|period| [500, 4500].map(|end| period * PERIOD + end));
            assert_eq!(ends.filter(|&end| refills.note_overrun(end)).count(), 10);
        });
    }

    #[test]
    fn many_short_runs_within_the_budget_never_wait() {
        with_refills(MAX_REFILLS, |refills| {
            for start in (0..10 * PERIOD).step_by(16) {
                assert_eq!(run(refills, start, 3), (start, 3));
            }
        });
    }

    proptest! {
        #[test]
        fn no_period_has_more_than_the_budget(
            capacity in prop::sample::select(vec![2, 3, 8, MAX_REFILLS]),
            steps in prop::collection::vec((0..PERIOD / 4, 1..AMOUNT), 1..200),
        ) {
            let runs = with_refills(capacity, |refills| {
                let mut now = 0;
                Vec::from_iter(steps.iter().map(|&(pause, length)| {
                    let (start, length) = run(refills, now + pause, length);
                    assert!(refills.is_whole() && refills.left() >= LEAST);
                    now = start + length;
                    start..now
                }))
            });
            for (index, first) in runs.iter().enumerate() {
                let end = first.start + PERIOD;
                let used = runs[index..].iter().map(|run| run.end.min(end).saturating_sub(run.start));
                prop_assert!(used.sum::<u64>() <= AMOUNT);
            }
        }
    }
}
