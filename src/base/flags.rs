//! What the option structs have in common.

use clap::{Arg, ArgAction, Args, Command, builder::BoolishValueParser};

pub(crate) trait ArgExt {
    /// For `#[arg(long, switch = DEFAULT)]`. As in Go, both `--flag` and `--flag=false` are taken.
    fn switch(self, default: bool) -> Self;
}

impl ArgExt for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value(default.to_string())
    }
}

/// The options that these flags alone give.
pub(crate) fn parse<T: Args>(flags: &[&str]) -> Result<T, clap::Error> {
    T::from_arg_matches(
        &T::augment_args(Command::new("defaults").no_binary_name(true))
            .try_get_matches_from(flags)?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_takes_a_value_or_none() {
        #[derive(Args)]
        struct Options {
            #[arg(long, switch = false)]
            off: bool,
            #[arg(long, switch = true)]
            on: bool,
        }
        let read = |flags| parse(flags).ok().map(|Options { off, on }| (off, on));
        assert_eq!(read(&[]), Some((false, true)));
        assert_eq!(read(&["--off", "--on=false"]), Some((true, false)));
        assert_eq!(read(&["--on", "false"]), None);
    }
}
