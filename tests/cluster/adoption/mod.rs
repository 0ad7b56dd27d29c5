//! `--adopt` and `release`, with the garbage collector running.

mod beside_a_crd;
mod converted;
mod during_the_move;
mod in_use;
mod mistakes;
mod preflight;
mod releasing;
mod sealing;
mod second_thoughts;
mod upgrade;
mod writers;
