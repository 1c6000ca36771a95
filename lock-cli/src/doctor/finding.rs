//! What `doctor` has found, and how it is printed.

use std::fmt::Display;
use std::io::{self, Write};

use tabwriter::TabWriter;

use crate::text::escape;

/// The result of one check.
#[derive(Debug)]
pub struct Finding {
    check: &'static str,
    seen: String,
    /// What follows from it.
    pub verdict: Verdict,
}

/// Whether something needs doing. If so, it has the fix.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Nothing does.
    Fine,
    /// Locks work, at some risk or cost.
    Warning(String),
    /// Locks do not work here.
    Failure(String),
}

impl Finding {
    fn new(check: &'static str, seen: impl Display, verdict: Verdict) -> Self {
        let seen = seen.to_string();
        Self {
            check,
            seen,
            verdict,
        }
    }

    /// A [`Verdict::Fine`].
    pub fn fine(check: &'static str, seen: impl Display) -> Self {
        Self::new(check, seen, Verdict::Fine)
    }

    /// A [`Verdict::Warning`].
    pub fn warning(check: &'static str, seen: impl Display, fix: impl Display) -> Self {
        Self::new(check, seen, Verdict::Warning(fix.to_string()))
    }

    /// A [`Verdict::Failure`].
    pub fn failure(check: &'static str, seen: impl Display, fix: impl Display) -> Self {
        Self::new(check, seen, Verdict::Failure(fix.to_string()))
    }
}

/// The findings, each with the server that it is about.
#[derive(Default)]
pub struct Report(Vec<(String, Finding)>);

impl Report {
    /// Adds `findings` about `subject`.
    pub fn add(&mut self, subject: &str, findings: impl IntoIterator<Item = Finding>) {
        self.0.extend(
            findings
                .into_iter()
                .map(|finding| (subject.into(), finding)),
        );
    }

    /// How many of them are failures.
    pub fn failures(&self) -> usize {
        let verdicts = self.0.iter().map(|(_, finding)| &finding.verdict);
        verdicts
            .filter(|verdict| matches!(verdict, Verdict::Failure(_)))
            .count()
    }

    /// A table, with each fix below its finding.
    pub fn render(&self) -> io::Result<Vec<u8>> {
        let mut table = Vec::new();
        let mut columns = TabWriter::new(&mut table);
        for (
            subject,
            Finding {
                check,
                seen,
                verdict,
            },
        ) in &self.0
        {
            let (word, fix) = match verdict {
                Verdict::Fine => ("ok", None),
                Verdict::Warning(fix) => ("warn", Some(fix)),
                Verdict::Failure(fix) => ("FAIL", Some(fix)),
            };
            writeln!(
                columns,
                "{word}\t{}\t{check}\t{}",
                escape(subject),
                escape(seen)
            )?;
            if let Some(fix) = fix {
                writeln!(columns, "\t\t\tfix: {}", escape(fix))?;
            }
        }
        columns.flush()?;
        Ok(table)
    }
}
