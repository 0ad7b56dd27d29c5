//! `--adopt` and `release`, with the garbage collector running.

mod bad_upgrades;
mod beside_a_crd;
mod converted;
mod during_the_move;
mod in_use;
mod mistakes;
mod preflight;
mod releasing;
mod sealing;
mod upgrade;
mod writers;
