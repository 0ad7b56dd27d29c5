use super::library::{Function, Search};
use crate::semantics::text::Pattern;

#[derive(Debug)]
pub(super) enum Expr {
    Literal(Literal),
    Global(&'static str),
    /// A comprehension's variable, counted from the innermost.
    Local(usize),
    /// Each item says whether it is optional: `[?a]`.
    List(Vec<(bool, Expr)>),
    Map(Vec<(bool, Expr, Expr)>),
    /// The name of its type, and its fields as the entries of a map.
    Struct(Box<str>, Vec<(bool, Expr, Expr)>),
    Select(Box<Expr>, Field, Access),
    /// The operand, the key, and whether the access is optional: `a[?b]`.
    Index(Box<[Expr; 2]>, bool),
    /// `&&` or `||`, by the operand value that decides it.
    Logic(bool, Vec<Expr>),
    Conditional(Box<[Expr; 3]>),
    /// `a.or(b)` or, to unwrap the result, `a.orValue(b)`.
    Fallback(Box<[Expr; 2]>, bool),
    /// A function, method or operator. A method's receiver is its first argument.
    Call(Function, Vec<Expr>),
    /// A call that takes a regular expression, compiled already if it is a constant.
    Search(Search, Option<Box<Pattern>>, Vec<Expr>),
    Comprehension(Box<Comprehension>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    Type(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    /// `a.b`
    Required,
    /// `a.?b`
    Optional,
    /// `has(a.b)`
    Presence,
}

#[derive(Debug)]
pub(crate) struct Field {
    /// As written, which is how a map's key is spelled.
    pub name: Box<str>,
    /// The property that it stands for: `x__dash__y` is `x-y`.
    pub property: Box<str>,
}

#[derive(Debug)]
pub(super) struct Comprehension {
    pub kind: Macro,
    pub range: Expr,
    /// Whether it binds the index or key as well as the value.
    pub two_variables: bool,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Macro {
    All,
    Exists,
    ExistsOne,
    Filter,
    /// `map` and `transformList`.
    Map,
    TransformMap,
    TransformMapEntry,
    SortBy,
    OptMap,
    OptFlatMap,
}

pub(super) const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

impl Expr {
    pub(super) fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Global(_) | Self::Local(_) => Vec::new(),
            Self::List(items) => items.iter().map(|(_, item)| item).collect(),
            Self::Map(entries) | Self::Struct(_, entries) => entries
                .iter()
                .flat_map(|(_, key, value)| [key, value])
                .collect(),
            Self::Select(operand, ..) => vec![operand],
            Self::Index(pair, _) | Self::Fallback(pair, _) => pair.iter().collect(),
            Self::Conditional(parts) => parts.iter().collect(),
            Self::Logic(_, all) | Self::Call(_, all) | Self::Search(.., all) => {
                all.iter().collect()
            }
            Self::Comprehension(it) => [&it.range, &it.body]
                .into_iter()
                .chain(&it.filter)
                .collect(),
        }
    }
}

impl Field {
    pub(super) fn new(name: &str) -> Self {
        let keyword = name
            .strip_prefix("__")
            .and_then(|name| name.strip_suffix("__"));
        let mut rest = keyword
            .filter(|word| RESERVED.contains(word))
            .unwrap_or(name);
        let mut property = String::new();
        while let Some(first) = rest.chars().next() {
            let escapes = [
                ("__underscores__", "__"),
                ("__dot__", "."),
                ("__dash__", "-"),
                ("__slash__", "/"),
            ];
            let plain = &rest[..first.len_utf8()];
            let (spelling, meaning) = escapes
                .into_iter()
                .find(|(spelling, _)| rest.starts_with(spelling))
                .unwrap_or((plain, plain));
            property.push_str(meaning);
            rest = &rest[spelling.len()..];
        }
        Self {
            name: name.into(),
            property: property.into(),
        }
    }
}
