//! Locks as a table, with a row for each holder.

use std::io::{self, Write};

use distlock::{Access, Holder, LockInfo};
use tabwriter::TabWriter;

use crate::{duration, text};

const HEADINGS: [&str; 8] = [
    "NAME", "HOLDER", "ACCESS", "FENCE", "AGE", "LEFT", "WAITERS", "LABEL",
];
const NONE: &str = "-";

/// Whether a table starts with its headings.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// It does.
    First,
    /// It goes on from an earlier part.
    Later,
}

/// The rows of `locks`, in aligned columns.
pub fn render(locks: &[LockInfo], part: Part) -> io::Result<Vec<u8>> {
    let mut table = Vec::new();
    let mut columns = TabWriter::new(&mut table);
    writeln!(columns, "{}", HEADINGS.join("\t"))?;
    for lock in locks {
        let nobody = lock.holders.is_empty().then_some(None);
        for holder in lock.holders.iter().map(Some).chain(nobody) {
            let cells = row(lock, holder).map(|cell| text::escape(cell.as_deref().unwrap_or(NONE)));
            writeln!(columns, "{}", cells.join("\t"))?;
        }
    }
    columns.flush()?;
    // Every part is laid out with the headings, so that its columns are as wide as theirs.
    if part == Part::Later {
        table.drain(
            ..table
                .iter()
                .position(|byte| *byte == b'\n')
                .map_or(0, |end| end + 1),
        );
    }
    Ok(table)
}

fn row(lock: &LockInfo, holder: Option<&Holder>) -> [Option<String>; HEADINGS.len()] {
    let hold = holder.and_then(text::hold);
    [
        Some(lock.name.clone()),
        holder.map(text::unlabelled),
        hold.map(|hold| match hold.access {
            Access::Exclusive => "exclusive".into(),
            Access::Shared => "shared".into(),
            Access::Permits { count, of } => format!("{count} of {of}"),
        }),
        hold.map(|hold| hold.fence.to_string()),
        hold.map(|hold| duration::show(hold.held_since.elapsed().unwrap_or_default())),
        holder.map(|_| lock.time_left.map_or("no expiry".into(), duration::show)),
        Some(lock.waiters.to_string()),
        hold.and_then(|hold| hold.label.clone()),
    ]
}
