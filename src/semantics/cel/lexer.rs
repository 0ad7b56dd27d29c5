use super::ast::Literal;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Symbol(&'static str),
    /// Without its sign, which decides whether it fits.
    Int(u64),
    Literal(Literal),
    End,
}

const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "(", ")", "[", "]", "{", "}", ".", ",", "-", "!",
    "?", ":", "+", "*", "/", "%",
];

type Lexed<'a> = Result<(Token<'a>, &'a str), &'static str>;

/// The tokens with their byte offsets, ending in [`Token::End`]; or where and why the source is malformed.
pub(super) fn tokenize(source: &str) -> Result<Vec<(usize, Token<'_>)>, (usize, &'static str)> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    loop {
        rest = rest.trim_ascii_start();
        let offset = source.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, rest)| rest);
        } else if rest.is_empty() {
            tokens.push((offset, Token::End));
            return Ok(tokens);
        } else {
            let (token, after) = token(rest).map_err(|why| (offset, why))?;
            tokens.push((offset, token));
            rest = after;
        }
    }
}

fn token(text: &str) -> Lexed<'_> {
    if text
        .strip_prefix('.')
        .unwrap_or(text)
        .starts_with(|c: char| c.is_ascii_digit())
    {
        return number(text);
    }
    let (word, rest) = span(text, |c| c.is_ascii_alphanumeric() || c == '_');
    if rest.starts_with(['"', '\''])
        && ["", "r", "b", "br"]
            .iter()
            .any(|prefix| word.eq_ignore_ascii_case(prefix))
    {
        return quoted(rest, word.contains(['r', 'R']), word.contains(['b', 'B']));
    }
    let token = match word {
        "" => {
            let symbol = SYMBOLS
                .into_iter()
                .find(|symbol| text.starts_with(symbol))
                .ok_or("unexpected character")?;
            return Ok((Token::Symbol(symbol), &text[symbol.len()..]));
        }
        "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
        "null" => Token::Literal(Literal::Null),
        "in" => Token::Symbol("in"),
        _ => Token::Word(word),
    };
    Ok((token, rest))
}

fn span(text: &str, is_part: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()))
}

fn number(text: &str) -> Lexed<'_> {
    let (text, radix) = text
        .strip_prefix("0x")
        .map_or((text, 10), |digits| (digits, 16));
    let (whole, after_whole) = span(text, |c| c.is_digit(radix));
    let past_digits =
        |text| Some(span(text, |c| c.is_ascii_digit())).filter(|(digits, _)| !digits.is_empty());
    let mut rest = after_whole;
    if radix == 10 {
        rest = rest
            .strip_prefix('.')
            .and_then(past_digits)
            .map_or(rest, |(_, rest)| rest);
        let exponent = rest
            .strip_prefix(['e', 'E'])
            .map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest));
        rest = exponent
            .and_then(past_digits)
            .map_or(rest, |(_, rest)| rest);
    }
    if rest.len() < after_whole.len() {
        let value = text[..text.len() - rest.len()]
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite());
        return Ok((
            Token::Literal(Literal::Double(value.ok_or("invalid double literal")?)),
            rest,
        ));
    }
    let value = u64::from_str_radix(whole, radix).map_err(|_| "invalid int literal")?;
    Ok(match rest.strip_prefix(['u', 'U']) {
        Some(rest) => (Token::Literal(Literal::Uint(value)), rest),
        None => (Token::Int(value), rest),
    })
}

fn quoted(text: &str, raw: bool, bytes: bool) -> Lexed<'_> {
    let quote = ["'''", "\"\"\"", "'"]
        .into_iter()
        .find(|quote| text.starts_with(quote))
        .unwrap_or("\"");
    let (mut rest, mut value) = (&text[quote.len()..], Vec::new());
    while !rest.starts_with(quote) {
        let mut c = rest
            .chars()
            .next()
            .filter(|c| quote.len() == 3 || !"\r\n".contains(*c))
            .ok_or("unterminated string")?;
        rest = &rest[c.len_utf8()..];
        if c == '\\' && !raw {
            let is_unicode = rest.starts_with(['u', 'U']);
            (c, rest) = escape(rest)
                .filter(|_| !(bytes && is_unicode))
                .ok_or("invalid escape sequence")?;
            if bytes {
                value.push(c as u8);
                continue;
            }
        }
        value.extend(c.encode_utf8(&mut [0; 4]).bytes());
    }
    let literal = if bytes {
        Literal::Bytes(value)
    } else {
        Literal::String(String::from_utf8_lossy(&value).into())
    };
    Ok((Token::Literal(literal), &rest[quote.len()..]))
}

fn escape(text: &str) -> Option<(char, &str)> {
    let (kind, rest) = text.split_at_checked(1)?;
    let (digits, length, radix) = match kind {
        "x" | "X" => (rest, 2, 16),
        "u" => (rest, 4, 16),
        "U" => (rest, 8, 16),
        "0" | "1" | "2" | "3" => (text, 3, 8),
        _ => {
            return Some((
                "\x07\x08\x0c\n\r\t\x0b\\?\"'`"
                    .chars()
                    .nth("abfnrtv\\?\"'`".find(kind)?)?,
                rest,
            ));
        }
    };
    let (digits, rest) = digits
        .split_at_checked(length)
        .filter(|(digits, _)| !digits.starts_with('+'))?;
    Some((
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)?,
        rest,
    ))
}
