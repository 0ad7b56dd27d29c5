use std::fmt::Write;

use http::StatusCode;

use crate::http::request::query::Query;

type Probe = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

/// The named checks behind one health endpoint. None of them may do I/O.
pub(crate) struct Health {
    name: &'static str,
    checks: Vec<(String, Probe)>,
}

impl Health {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            checks: vec![("ping".into(), Box::new(|| Ok(())))],
        }
    }

    pub(crate) fn add(
        &mut self,
        name: impl Into<String>,
        probe: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.checks.push((name.into(), Box::new(probe)));
    }

    /// Anyone may ask, so the reasons go to the log.
    pub(crate) fn report(&self, query: &Query) -> (StatusCode, String) {
        let (mut lines, mut healthy) = (String::new(), true);
        for (name, probe) in &self.checks {
            let excluded = query.all("exclude").any(|excluded| excluded == name);
            let _ = match if excluded { Ok(()) } else { probe() } {
                Ok(()) => writeln!(
                    lines,
                    "[+]{name} {}ok",
                    if excluded { "excluded: " } else { "" }
                ),
                Err(reason) => {
                    healthy = false;
                    tracing::warn!(check = name, reason, "{} check failed", self.name);
                    writeln!(lines, "[-]{name} failed: reason withheld")
                }
            };
        }
        match (healthy, query.get("verbose")) {
            (true, None) => (StatusCode::OK, "ok".into()),
            (true, Some(_)) => (
                StatusCode::OK,
                format!("{lines}{} check passed\n", self.name),
            ),
            (false, _) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("{lines}{} check failed\n", self.name),
            ),
        }
    }

    /// One check by itself. This path is authorized, so it gives the reason.
    pub(crate) fn report_one(&self, name: &str) -> Option<(StatusCode, String)> {
        let (_, probe) = self.checks.iter().find(|(other, _)| other == name)?;
        Some(match probe() {
            Ok(()) => (StatusCode::OK, "ok".into()),
            Err(reason) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("internal server error: {reason}\n"),
            ),
        })
    }
}
