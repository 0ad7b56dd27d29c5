//! Time on a CPU, in user space and in the kernel, in microseconds.

use std::{fs, ops::RangeInclusive, time::Duration};

use crate::size;

/// The unit of the times in `/proc`.
const TICK: f64 = 10_000.0;
/// Less than this is too few ticks to divide.
const ENOUGH: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Spent {
    cpu: f64,
    operations: usize,
}

impl Spent {
    /// `work` says how many operations it did.
    pub(crate) fn on(clock: impl Fn() -> f64, work: impl FnOnce() -> usize) -> Self {
        let before = clock();
        let operations = work();
        let cpu = clock() - before;
        Self { cpu, operations }
    }

    pub(crate) fn each(&self) -> f64 {
        self.cpu / self.operations as f64
    }
}

/// CPU for one operation, over as many batches as it takes to tell.
pub(crate) fn per_operation(mut batch: impl FnMut() -> Spent) -> f64 {
    let mut total = Spent::default();
    while total.cpu < size::time(ENOUGH).as_micros() as f64 {
        let spent = batch();
        total.cpu += spent.cpu;
        total.operations += spent.operations;
    }
    total.each()
}

/// So far, with its threads and children that have ended.
pub(crate) fn of_process(id: u32) -> f64 {
    read(id, 14..=17)
}

/// So far, of the commands that this program has run and waited for.
pub(crate) fn of_commands() -> f64 {
    read(std::process::id(), 16..=17)
}

/// The sum of fields as proc_pid_stat(5) numbers them, or 0 if the process has gone.
fn read(id: u32, fields: RangeInclusive<usize>) -> f64 {
    let Ok(stat) = fs::read_to_string(format!("/proc/{id}/stat")) else {
        return 0.0;
    };
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let from_third: Vec<_> = after_name.split_whitespace().collect();
    let ticks = fields.map(|field| from_third[field - 3].parse::<f64>().unwrap());
    ticks.sum::<f64>() * TICK
}
