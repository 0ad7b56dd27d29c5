use std::fmt;

/// As long as a label's key can be. A longer name is cut, or each cause below it would repeat it in full.
const MAX_NAME: usize = 317;

/// The way from the root to a value. It lives on the stack, and is spelled out only for an error.
#[derive(Clone, Copy)]
pub(super) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// The path as a cause names it.
    pub(super) fn field(&self) -> String {
        if matches!(self, Path::Root) {
            "<nil>".to_owned()
        } else {
            self.to_string()
        }
    }

    pub(super) fn child(&self, name: &str) -> String {
        Path::Field(self, name).to_string()
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Root => Ok(()),
            Path::Field(Path::Root, name) => write!(f, "{name:.MAX_NAME$}"),
            Path::Field(parent, name) => write!(f, "{parent}.{name:.MAX_NAME$}"),
            Path::Key(parent, key) => write!(f, "{parent}[{key:.MAX_NAME$}]"),
            Path::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
