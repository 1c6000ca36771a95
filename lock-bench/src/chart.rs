//! The headline ratios as an SVG: a bar for each driver, from 1× on a logarithmic scale.

use std::fmt;

use crate::catalog::HEADLINES;
use crate::markdown::short;
use crate::report::Report;
use crate::subject::Subject;

const WIDTH: f64 = 720.0;
/// The ends of the scale, with room beyond them for the figures.
const LEFT: f64 = 290.0;
const RIGHT: f64 = WIDTH - 50.0;
const TOP: f64 = 56.0;
const BAR: f64 = 11.0;
const ROW: f64 = 2.0 * BAR + 7.0;

// Middle tones, which stand out from white and from black alike.
const INK: &str = "#747d88";
const DRIVERS: [(Subject, &str); 2] = [
    (Subject::OnRedisRs, "#2f81f7"),
    (Subject::OnFred, "#d1780f"),
];

pub struct Chart {
    /// A caption, and how many times better than the best peer each of [`DRIVERS`] is.
    rows: Vec<(&'static str, [Option<f64>; 2])>,
    /// The powers of two at the ends of the scale.
    least: i32,
    most: i32,
}

impl Chart {
    /// `None` if no headline workload was run beside a peer.
    pub fn new(reports: &[Report]) -> Option<Self> {
        let row = |&(workload, caption): &(&str, &'static str)| {
            let report = reports.iter().find(|report| report.workload == workload)?;
            let leads = DRIVERS.map(|(driver, _)| {
                let lead = report.ours().find(|row| row.subject == driver)?.lead?;
                Some(lead.median).filter(|lead| lead.is_normal())
            });
            leads
                .iter()
                .any(Option::is_some)
                .then_some((caption, leads))
        };
        let rows: Vec<_> = HEADLINES.iter().filter_map(row).collect();
        let powers = || {
            rows.iter()
                .flat_map(|(_, leads)| leads)
                .flatten()
                .map(|lead| lead.log2())
        };
        Some(Self {
            least: powers().reduce(f64::min)?.floor().min(-1.0) as i32,
            most: powers().reduce(f64::max)?.ceil().max(1.0) as i32,
            rows,
        })
    }

    fn x(&self, ratio: f64) -> f64 {
        let part = (ratio.log2() - f64::from(self.least)) / f64::from(self.most - self.least);
        LEFT + part * (RIGHT - LEFT)
    }

    fn bottom(&self) -> f64 {
        TOP + ROW * self.rows.len() as f64
    }

    fn heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = "distlock's speed, as a multiple of the best peer's";
        text(f, (8.0, 18.0), r#"font-size="14" font-weight="600""#, title)?;
        for ((driver, colour), x) in DRIVERS.into_iter().zip([WIDTH - 150.0, WIDTH - 70.0]) {
            bar(f, (x, 9.0), BAR, colour)?;
            text(f, (x + BAR + 5.0, 18.0), "", driver.driver())?;
        }
        text(
            f,
            (self.x(1.0) - 6.0, TOP - 10.0),
            r#"text-anchor="end""#,
            "← slower",
        )?;
        text(f, (self.x(1.0) + 6.0, TOP - 10.0), "", "faster →")
    }

    fn scale(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (top, bottom) = (TOP - 4.0, self.bottom());
        for power in self.least..=self.most {
            let (ratio, opacity) = (2f64.powi(power), if power == 0 { 1.0 } else { 0.2 });
            let x = self.x(ratio);
            writeln!(
                f,
                r#"<path d="M{x:.1} {top}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#
            )?;
            let label = match power {
                ..0 => format!("1/{}", ratio.recip()),
                _ => format!("{ratio}×"),
            };
            text(
                f,
                (x, bottom + 16.0),
                r#"text-anchor="middle" font-size="11""#,
                &label,
            )?;
        }
        Ok(())
    }

    fn lead(&self, f: &mut fmt::Formatter<'_>, y: f64, lead: f64, colour: &str) -> fmt::Result {
        let (start, end) = (self.x(1.0), self.x(lead));
        bar(f, (start.min(end), y), (end - start).abs(), colour)?;
        let (x, anchor) = if lead < 1.0 {
            (end - 4.0, "end")
        } else {
            (end + 4.0, "start")
        };
        let style = format!(r#"text-anchor="{anchor}" font-size="11""#);
        text(f, (x, y + BAR - 2.0), &style, &format!("{}×", short(lead)))
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let height = self.bottom() + 24.0;
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" "#
        )?;
        write!(f, r#"viewBox="0 0 {WIDTH} {height}" "#)?;
        writeln!(
            f,
            r#"font-family="sans-serif" font-size="13" fill="{INK}">"#
        )?;
        self.heading(f)?;
        self.scale(f)?;
        for (index, (caption, leads)) in self.rows.iter().enumerate() {
            let y = TOP + ROW * index as f64;
            text(f, (8.0, y + BAR + 4.0), "", caption)?;
            for ((lead, (_, colour)), y) in leads.iter().zip(DRIVERS).zip([y, y + BAR]) {
                lead.map_or(Ok(()), |lead| self.lead(f, y, lead, colour))?;
            }
        }
        writeln!(f, "</svg>")
    }
}

fn text(f: &mut fmt::Formatter<'_>, (x, y): (f64, f64), style: &str, text: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y}" {style}>{text}</text>"#)
}

fn bar(f: &mut fmt::Formatter<'_>, (x, y): (f64, f64), width: f64, colour: &str) -> fmt::Result {
    let height = BAR - 1.0;
    writeln!(
        f,
        r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#
    )
}
