//! Printing for people and for scripts. Text from the store can never send a control code to the terminal.

use std::{
    error::Error,
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
};

use actix_chime::jiff::Timestamp;
use serde::Serialize;
use tabwriter::TabWriter;

/// Whether the command succeeded, or why it could not tell.
pub type Outcome = Result<bool, Box<dyn Error>>;

/// Control codes, and the marks that reorder the text around them.
fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: fn(char) -> String) -> String {
    text.chars().map(|it| if is_unsafe(it) { escape(it) } else { it.into() }).collect()
}

fn safe(text: &str) -> String {
    escaped(text, |it| it.escape_default().collect())
}

pub fn cell(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

pub fn time(time: Option<Timestamp>) -> String {
    cell(time.map(|it| format!("{it:.0}")))
}

/// The start of an error, for a column.
pub fn brief(error: Option<&str>) -> String {
    let line = error.and_then(|it| it.lines().find(|line| !line.trim().is_empty()));
    cell(line.map(|it| {
        if it.len() > 100 {
            format!("{}…", &it[..it.floor_char_boundary(100)])
        } else {
            it.into()
        }
    }))
}

/// Rows of cells, in columns.
pub fn table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<String, Box<dyn Error>> {
    let mut columns = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(columns, "{}", row.map(|it| safe(&it)).join("\t"))?;
    }
    Ok(String::from_utf8(columns.into_inner().map_err(|it| it.to_string())?)?)
}

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    /// Prints tables that [`table`] has made, or else the JSON.
    pub fn show(self, tables: &str, json: &impl Serialize) -> Outcome {
        // Outside its strings, the JSON has such a code only as white space in a payload.
        let escape = |it: char| {
            if it.is_ascii_whitespace() { " ".into() } else { format!("\\u{:04x}", u32::from(it)) }
        };
        let text = if self.is_json {
            escaped(&serde_json::to_string(json)?, escape)
        } else {
            tables.trim_end().into()
        };
        match writeln!(io::stdout(), "{text}") {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(true),
        }
    }

    pub fn say(self, sentence: &str, json: &impl Serialize) -> Outcome {
        self.show(&safe(sentence), json)
    }

    /// A remark beside the answer, on standard error.
    pub fn note(self, text: &str) {
        writeln!(io::stderr(), "{}", safe(text.trim_end())).ok();
    }

    pub fn fail(self, error: &str) {
        error.lines().enumerate().for_each(|(at, line)| {
            self.note(&format!("{}{line}", if at == 0 { "chime: " } else { "" }))
        });
        if self.is_json {
            self.show("", &serde_json::json!({ "error": error })).ok();
        }
    }

    /// Asks on standard error, and reads the answer from standard input. Its end means no.
    pub fn confirm(self, question: &str) -> Outcome {
        write!(io::stderr(), "{} [y/N] ", safe(question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let is_yes = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        if !is_yes {
            self.note("Nothing was done. A script can pass --yes.");
        }
        Ok(is_yes)
    }

    /// On a terminal each figure takes the place of the last.
    pub fn progress(self, done: u64, total: u64) {
        let end = if done < total && io::stderr().is_terminal() { '\r' } else { '\n' };
        write!(io::stderr(), "{done} of {total}{end}").ok();
    }
}
