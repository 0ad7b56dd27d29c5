//! The password file: <https://www.postgresql.org/docs/current/libpq-pgpass.html>

/// The password on the first line whose host, port, database and user are those `wanted`, or `*`.
pub(super) fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text
        .trim_start_matches('\u{FEFF}')
        .lines()
        .filter(|line| !line.starts_with('#'));
    lines.map(fields).find_map(|fields| {
        let password = fields.get(wanted.len())?;
        let matches = fields
            .iter()
            .zip(wanted)
            .all(|(field, wanted)| field == "*" || field == wanted);
        matches.then(|| password.clone())
    })
}

fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_gives_its_password_however_the_file_was_saved() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let password: String = (0..random.usize(1..8))
                .map(|_| random.choice(['a', ':', '\\', '*', 'é']).unwrap())
                .collect();
            let escaped = password.replace('\\', "\\\\").replace(':', "\\:");
            let lines = [
                "# *:*:*:*:comment",
                "db:5432:shop",
                "db:1:*:*:other",
                &format!("\\:\\:1:*:shop:app:{escaped}"),
            ];
            let mark = random.choice(["", "\u{FEFF}"]).unwrap();
            let newline = random.choice(["\n", "\r\n"]).unwrap();
            let text = format!("{mark}{}{newline}*:*:*:app:later", lines.join(newline));
            assert_eq!(find(&text, ["::1", "5432", "shop", "app"]), Some(password));
            assert_eq!(find(&text, ["db", "5432", "shop", "guest"]), None);
        }
    }
}
