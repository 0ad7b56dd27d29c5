//! Parses an expression, expanding macros and resolving names on the way.

use super::{
    Program,
    ast::{Access, Comprehension, Expr, Field, Literal, Macro, RESERVED},
    lexer::{Token, tokenize},
    library::{self, Search},
    mutation::{JSON_PATCH, OBJECT},
    value::TYPE_NAMES,
};
use crate::semantics::text::Pattern;

// Both are Kubernetes' limits. The second also bounds the stack, here and in evaluation.
const MAX_CHARACTERS: usize = 100_000;
const MAX_HEIGHT: usize = 250;

/// Loosest first.
const OPERATORS: [&[&str]; 5] = [
    &["||"],
    &["&&"],
    &["==", "!=", "<", "<=", ">", ">=", "in"],
    &["+", "-"],
    &["*", "/", "%"],
];

type Parsed<T = Expr> = Result<T, String>;

pub(super) fn parse(source: &str, globals: &[&'static str], patch_types: bool) -> Parsed<Program> {
    if source.chars().count() > MAX_CHARACTERS {
        return Err(format!(
            "expression is longer than {MAX_CHARACTERS} characters"
        ));
    }
    let locate = |offset: usize, why: &str| {
        let lines = source[..offset].split('\n');
        let column = lines
            .clone()
            .next_back()
            .unwrap_or_default()
            .chars()
            .count()
            + 1;
        format!("ERROR: <input>:{}:{column}: {why}", lines.count())
    };
    let tokens = tokenize(source)
        .map_err(|(offset, why)| locate(offset, &format!("Syntax error: {why}")))?;
    let mut parser = Parser {
        tokens,
        at: 0,
        globals,
        patch_types,
        locals: Vec::new(),
        uses: Vec::new(),
        depth: 0,
        height: 0,
    };
    let root = parser.expression().and_then(|root| {
        if *parser.peek(0) == Token::End {
            Ok(root)
        } else {
            parser.unexpected()
        }
    });
    let root = root.map_err(|why| locate(parser.tokens[parser.at].0, &why))?;
    Ok(Program {
        root,
        height: parser.height,
        uses: parser.uses,
    })
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    at: usize,
    globals: &'a [&'static str],
    /// Whether the types and functions of a mutation may be used.
    patch_types: bool,
    locals: Vec<&'a str>,
    uses: Vec<&'static str>,
    /// How many expressions enclose the one being read.
    depth: usize,
    /// The height of the tallest tree read since the current operand began.
    height: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> &Token<'a> {
        self.tokens
            .get(self.at + ahead)
            .map_or(&Token::End, |(_, token)| token)
    }

    fn sees(&self, ahead: usize, symbol: &'static str) -> bool {
        *self.peek(ahead) == Token::Symbol(symbol)
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        let found = self.sees(0, symbol);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.eat(symbol) {
            Ok(())
        } else {
            Err(format!("Syntax error: expected '{symbol}'"))
        }
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = *self.peek(0) else {
            return self.unexpected();
        };
        self.at += 1;
        Ok(word)
    }

    fn unexpected<T>(&self) -> Parsed<T> {
        Err(match self.peek(0) {
            Token::Word(text) | Token::Symbol(text) => format!("Syntax error: unexpected '{text}'"),
            Token::End => "Syntax error: unexpected end of expression".to_owned(),
            _ => "Syntax error: unexpected literal".to_owned(),
        })
    }

    /// Accounts for a node above those just read.
    fn grow(&mut self) -> Parsed<()> {
        self.height += 1;
        if self.height > MAX_HEIGHT {
            Err("max recursion depth exceeded".to_owned())
        } else {
            Ok(())
        }
    }

    fn expression(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_HEIGHT {
            return Err("max recursion depth exceeded".to_owned());
        }
        let siblings = std::mem::take(&mut self.height);
        let mut expr = self.binary(0)?;
        if self.eat("?") {
            expr = self.conditional(expr)?;
        }
        self.height = self.height.max(siblings);
        self.depth -= 1;
        Ok(expr)
    }

    fn conditional(&mut self, condition: Expr) -> Parsed {
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        self.grow()?;
        Ok(Expr::Conditional(Box::new([condition, then, otherwise])))
    }

    fn binary(&mut self, loosest: usize) -> Parsed {
        let siblings = std::mem::take(&mut self.height);
        let mut left = self.unary()?;
        while let Token::Symbol(symbol) = *self.peek(0)
            && let Some(level) = OPERATORS
                .iter()
                .position(|level| level.contains(&symbol))
                .filter(|l| *l >= loosest)
        {
            left = self.operation(left, symbol, level)?;
        }
        self.height = self.height.max(siblings);
        Ok(left)
    }

    /// A run of `&&` or `||` becomes one node, however long it is.
    fn operation(&mut self, left: Expr, symbol: &'static str, level: usize) -> Parsed {
        let is_logic = matches!(symbol, "&&" | "||");
        let mut operands = vec![left];
        while (is_logic || operands.len() == 1) && self.eat(symbol) {
            operands.push(self.binary(level + 1)?);
        }
        self.grow()?;
        if is_logic {
            Ok(Expr::Logic(symbol == "||", operands))
        } else {
            call(symbol, operands)
        }
    }

    fn unary(&mut self) -> Parsed {
        let symbol = if self.sees(0, "!") { "!" } else { "-" };
        let mut odd = false;
        while self.sees(0, symbol) && !(symbol == "-" && matches!(self.peek(1), Token::Int(_))) {
            self.at += 1;
            odd = !odd;
        }
        let mut expr = self.primary()?;
        while self.sees(0, ".") || self.sees(0, "[") {
            expr = if self.eat(".") {
                self.member(expr)
            } else {
                self.index(expr)
            }?;
            self.grow()?;
        }
        if odd {
            self.grow().and_then(|()| call(symbol, vec![expr]))
        } else {
            Ok(expr)
        }
    }

    fn primary(&mut self) -> Parsed {
        if self.eat("(") {
            let inner = self.expression();
            return inner.and_then(|inner| self.expect(")").map(|()| inner));
        }
        let expr = match self.peek(0) {
            Token::Symbol("[") => self.list(),
            Token::Symbol("{") => self.map(),
            Token::Symbol(".") | Token::Word(_) => self.name(),
            _ => self.literal(),
        };
        expr.and_then(|expr| self.grow().map(|()| expr))
    }

    fn literal(&mut self) -> Parsed {
        let sign = if self.eat("-") { -1 } else { 1 };
        let literal = match self.peek(0) {
            Token::Int(value) => Literal::Int(
                (sign * i128::from(*value))
                    .try_into()
                    .map_err(|_| "invalid int literal")?,
            ),
            Token::Literal(literal) if sign == 1 => literal.clone(),
            _ => return self.unexpected(),
        };
        self.at += 1;
        Ok(Expr::Literal(literal))
    }

    fn list(&mut self) -> Parsed {
        self.expect("[")?;
        self.sequence("]", |parser| Ok((parser.eat("?"), parser.expression()?)))
            .map(Expr::List)
    }

    fn map(&mut self) -> Parsed {
        self.expect("{")?;
        let entry = |parser: &mut Self| {
            let (optional, key) = (parser.eat("?"), parser.expression()?);
            parser.expect(":")?;
            Ok((optional, key, parser.expression()?))
        };
        self.sequence("}", entry).map(Expr::Map)
    }

    fn sequence<T>(
        &mut self,
        close: &'static str,
        item: impl Fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.sees(0, close) {
            items.push(item(self)?);
            if !self.eat(",") {
                break;
            }
        }
        self.expect(close).map(|()| items)
    }

    fn index(&mut self, operand: Expr) -> Parsed {
        self.expect("[")?;
        let (optional, key) = (self.eat("?"), self.expression()?);
        self.expect("]")?;
        Ok(Expr::Index(Box::new([operand, key]), optional))
    }

    /// A variable, a type, or a call to a function such as `size` or `sets.contains`.
    fn name(&mut self) -> Parsed {
        self.eat(".");
        if let Some(name) = self.struct_name() {
            return self.struct_fields(name);
        }
        let mut name = self.word()?.to_owned();
        if let (true, Token::Word(member), true) =
            (self.sees(0, "."), self.peek(1), self.sees(2, "("))
            && library::function(&format!("{name}.{member}")).is_some()
            && (name != "jsonpatch" || self.patch_types)
        {
            name = format!("{name}.{member}");
            self.at += 2;
        }
        if !self.eat("(") {
            return self.variable(name);
        }
        let arguments = self.sequence(")", Self::expression)?;
        call(&name, arguments)
    }

    /// Reads `Object.spec {` or the like, if that comes next.
    fn struct_name(&mut self) -> Option<String> {
        let Token::Word(root @ (OBJECT | JSON_PATCH)) = *self.peek(0) else {
            return None;
        };
        let mut name = root.to_owned();
        let mut ahead = 1;
        while let (true, Token::Word(field)) = (self.sees(ahead, "."), self.peek(ahead + 1)) {
            name.extend([".", field]);
            ahead += 2;
        }
        let is_struct = self.patch_types && self.sees(ahead, "{");
        self.at += if is_struct { ahead + 1 } else { 0 };
        is_struct.then_some(name)
    }

    fn struct_fields(&mut self, name: String) -> Parsed {
        let field = |parser: &mut Self| {
            let optional = parser.eat("?");
            let key = Expr::Literal(Literal::String(parser.word()?.to_owned()));
            parser.expect(":")?;
            Ok((optional, key, parser.expression()?))
        };
        Ok(Expr::Struct(name.into(), self.sequence("}", field)?))
    }

    fn variable(&mut self, mut name: String) -> Parsed {
        if let Some(index) = self.locals.iter().rev().position(|local| *local == name) {
            return Ok(Expr::Local(index));
        }
        if let Some(&global) = self.globals.iter().find(|global| **global == name) {
            if !self.uses.contains(&global) {
                self.uses.push(global);
            }
            return Ok(Expr::Global(global));
        }
        let undeclared = format!("undeclared reference to '{name}'");
        loop {
            if let Some(known) = TYPE_NAMES.into_iter().find(|known| *known == name) {
                return Ok(Expr::Literal(Literal::Type(known)));
            }
            if !TYPE_NAMES.iter().any(|known| known.starts_with(&name)) || !self.eat(".") {
                return Err(undeclared);
            }
            name = format!("{name}.{}", self.word()?);
        }
    }

    fn member(&mut self, operand: Expr) -> Parsed {
        let access = if self.eat("?") {
            Access::Optional
        } else {
            Access::Required
        };
        let name = self.word()?;
        if access == Access::Optional || !self.eat("(") {
            return Ok(Expr::Select(Box::new(operand), Field::new(name), access));
        }
        if let Some((kind, variables)) = self.macro_named(name) {
            return self.comprehension(kind, variables, operand);
        }
        let mut arguments = self.sequence(")", Self::expression)?;
        arguments.insert(0, operand);
        call(name, arguments)
    }

    /// The macro, and how many variables it binds.
    fn macro_named(&self, name: &str) -> Option<(Macro, usize)> {
        let either = if matches!(self.peek(2), Token::Word(_)) && self.sees(3, ",") {
            2
        } else {
            1
        };
        Some(match name {
            "all" => (Macro::All, either),
            "exists" => (Macro::Exists, either),
            "exists_one" | "existsOne" => (Macro::ExistsOne, either),
            "filter" => (Macro::Filter, 1),
            "map" => (Macro::Map, 1),
            "transformList" => (Macro::Map, 2),
            "transformMap" => (Macro::TransformMap, 2),
            "transformMapEntry" => (Macro::TransformMapEntry, 2),
            "sortBy" => (Macro::SortBy, 1),
            "optMap" => (Macro::OptMap, 1),
            "optFlatMap" => (Macro::OptFlatMap, 1),
            _ => return None,
        })
    }

    fn comprehension(&mut self, kind: Macro, variables: usize, range: Expr) -> Parsed {
        for _ in 0..variables {
            let variable = self.word()?;
            if RESERVED.contains(&variable) {
                return Err(format!("reserved identifier: {variable}"));
            }
            self.locals.push(variable);
            self.expect(",")?;
        }
        let (mut filter, mut body) = (None, self.expression()?);
        if matches!(
            kind,
            Macro::Map | Macro::TransformMap | Macro::TransformMapEntry
        ) && self.eat(",")
        {
            filter = Some(std::mem::replace(&mut body, self.expression()?));
        }
        self.expect(")")?;
        self.locals.truncate(self.locals.len() - variables);
        Ok(Expr::Comprehension(Box::new(Comprehension {
            kind,
            range,
            two_variables: variables == 2,
            filter,
            body,
        })))
    }
}

fn call(name: &str, mut arguments: Vec<Expr>) -> Parsed {
    let no_overload = || format!("found no matching overload for '{name}'");
    if name == "has" {
        return match (arguments.pop(), arguments.is_empty()) {
            (Some(Expr::Select(operand, field, Access::Required)), true) => {
                Ok(Expr::Select(operand, field, Access::Presence))
            }
            _ => Err("invalid argument to has() macro".to_owned()),
        };
    }
    if matches!(name, "or" | "orValue") {
        return Ok(Expr::Fallback(
            arguments.try_into().map_err(|_| no_overload())?,
            name == "orValue",
        ));
    }
    if arguments.len() > library::MAX_ARGUMENTS {
        return Err(no_overload());
    }
    if let Some(search) = Search::named(name) {
        let pattern = match arguments.get(1) {
            Some(Expr::Literal(Literal::String(source))) => {
                Some(Box::new(Pattern::new(source, Pattern::LARGE)?))
            }
            _ => None,
        };
        return Ok(Expr::Search(search, pattern, arguments));
    }
    Ok(Expr::Call(
        library::function(name).ok_or_else(|| format!("undeclared reference to '{name}'"))?,
        arguments,
    ))
}
