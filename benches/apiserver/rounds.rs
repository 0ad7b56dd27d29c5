//! Sides take turns in short rounds (A B A B …), so that a change in the machine's speed meets them all.

use std::time::Duration;

pub(crate) const ROUNDS: usize = 7;
pub(crate) const ROUND: Duration = Duration::from_millis(300);

/// For each round, what each side gave.
pub(crate) fn alternate<S, T>(
    rounds: usize,
    sides: impl IntoIterator<Item = S>,
    mut measure: impl FnMut(&mut S) -> T,
) -> Vec<Vec<T>> {
    let mut sides = Vec::from_iter(sides);
    (0..rounds)
        .map(|_| sides.iter_mut().map(&mut measure).collect())
        .collect()
}

/// One line of a table.
pub(crate) struct Row {
    pub name: String,
    rounds: Vec<Vec<f64>>,
}

impl Row {
    pub(crate) fn new(name: impl Into<String>, rounds: Vec<Vec<f64>>) -> Self {
        let name = name.into();
        Self { name, rounds }
    }

    pub(crate) fn measure<S>(
        name: impl Into<String>,
        sides: impl IntoIterator<Item = S>,
        measure: impl FnMut(&mut S) -> f64,
    ) -> Self {
        Self::new(name, alternate(ROUNDS, sides, measure))
    }

    /// For what cannot be repeated, such as a peak.
    pub(crate) fn once<S>(
        name: impl Into<String>,
        sides: impl IntoIterator<Item = S>,
        measure: impl FnMut(&mut S) -> f64,
    ) -> Self {
        Self::new(name, alternate(1, sides, measure))
    }

    pub(crate) fn divided_by(mut self, unit: f64) -> Self {
        self.rounds.iter_mut().flatten().for_each(|it| *it /= unit);
        self
    }

    pub(crate) fn median(&self, side: usize) -> f64 {
        self.sorted(|round| round[side])[self.rounds.len() / 2]
    }

    /// The median of the rounds' ratios.
    pub(crate) fn ratio(&self, side: usize, to: usize) -> f64 {
        self.sorted(|round| round[side] / round[to])[self.rounds.len() / 2]
    }

    /// For each side but the first, how far its ratios to the first differ between rounds.
    pub(crate) fn spreads(&self) -> impl Iterator<Item = Spread> {
        (1..self.rounds[0].len()).map(|side| {
            let ratios = self.sorted(|round| round[side] / round[0]);
            let (last, quarter) = (ratios.len() - 1, ratios.len() / 4);
            Spread {
                middle: ratios[last - quarter] / ratios[quarter],
                all: ratios[last] / ratios[0],
            }
        })
    }

    fn sorted(&self, value: impl Fn(&Vec<f64>) -> f64) -> Vec<f64> {
        let mut values: Vec<_> = self.rounds.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

/// The highest ratio divided by the lowest.
pub(crate) struct Spread {
    /// Between the quartiles.
    pub middle: f64,
    pub all: f64,
}
