//! Tables of plain text, which the template escapes.

use askama::Template;

use crate::report::digest::Mark;
use crate::text::count;

/// Further rows are counted, and left to `report.json`.
const ROWS: usize = 250;

#[derive(Template)]
#[template(path = "table.html")]
pub struct Table {
    columns: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
    hidden: usize,
}

impl askama::filters::HtmlSafe for Table {}

pub struct Cell {
    class: &'static str,
    text: String,
    /// A smaller line beneath the text.
    note: String,
}

impl Table {
    pub fn new<T, const N: usize>(
        columns: [&'static str; N],
        items: impl IntoIterator<Item = T>,
        row: impl Fn(T) -> [Cell; N],
    ) -> Self {
        let mut items = items.into_iter();
        let rows = items
            .by_ref()
            .take(ROWS)
            .map(|item| row(item).into())
            .collect();
        Self {
            columns: columns.into(),
            rows,
            hidden: items.count(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn size(&self) -> String {
        count((self.rows.len() + self.hidden) as u64)
    }

    /// A heading is aligned as the cells beneath it are.
    fn headings(&self) -> impl Iterator<Item = (&'static str, bool)> {
        let figures = |column: usize| {
            self.rows
                .iter()
                .any(|row| row[column].class.starts_with("figure"))
        };
        self.columns
            .iter()
            .enumerate()
            .map(move |(column, name)| (*name, figures(column)))
    }
}

impl Cell {
    fn new(class: &'static str, text: impl Into<String>) -> Self {
        Self {
            class,
            text: text.into(),
            note: String::new(),
        }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new("", text)
    }

    /// Kept on one line.
    pub fn name(text: impl Into<String>) -> Self {
        Self::new("code", text)
    }

    pub fn figure(text: impl Into<String>) -> Self {
        Self::new("figure", text)
    }

    /// A count that should be zero.
    pub fn harm(harmed: u64) -> Self {
        Self::new(
            if harmed > 0 { "figure harm" } else { "figure" },
            count(harmed),
        )
    }

    pub fn mark(mark: Mark) -> Self {
        Self::new(mark.class(), mark.sign())
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self {
            note: note.into(),
            ..self
        }
    }
}
