//! `--adopt` and `release`, with the garbage collector running.

mod beside_a_crd;
mod converted;
mod in_use;
mod mistakes;
mod second_thoughts;
mod shop;
mod writers;
