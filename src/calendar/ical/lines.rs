//! From text to logical lines.

/// The properties that say when an event is.
pub(super) const TIMING: [&str; 7] =
    ["DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "EXRULE"];

/// Each logical line, with the number of the line that it starts on.
///
/// Without a `BEGIN` the text was typed and not exported. Its properties may then be indented, or
/// share a line.
pub(super) fn unfold(text: &str) -> Vec<(usize, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let physical = || text.split(['\n', '\r']).zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let is_typed = !physical().any(|(line, _)| starts_with_name(line.trim_start(), &["BEGIN"]));
    // A text that is indented as a whole is not one folded line.
    let margin = physical().next().map_or("", |(line, _)| line.split_at(indent(line)).0);
    // Nor is white space at the end of every line a part of the folded ones.
    let padding = physical().next().map_or("", |(line, _)| &line[line.trim_end().len()..]);

    let mut lines = Vec::<(usize, String)>::new();
    for (line, number) in physical() {
        let line = line.strip_prefix(margin).unwrap_or(line);
        let line = line.strip_suffix(padding).filter(|_| !is_typed).unwrap_or(line);
        let pieces = if is_typed { split_at_names(line) } else { vec![line] };
        for piece in pieces.into_iter().filter(|piece| !piece.trim().is_empty()) {
            match piece.strip_prefix([' ', '\t']).zip(lines.last_mut()) {
                Some((rest, (_, last))) => last.push_str(rest),
                None => lines.push((number, piece.to_owned())),
            }
        }
    }
    lines
}

/// Whether a line is an attempt at a property that says when an event is.
pub(super) fn starts_with_timing(line: &str) -> bool {
    let word = line.split([' ', ';', '=']).next().unwrap_or(line);
    // `Duration` is also a word that a description can begin with.
    let mut names = TIMING.iter().chain(&["RECURRENCE-ID"]);
    names.any(|&it| word == it || it != "DURATION" && word.eq_ignore_ascii_case(it))
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn split_at_names(line: &str) -> Vec<&str> {
    let after_spaces = line.match_indices([' ', '\t']).map(|(at, _)| at + 1);
    let mut cuts = vec![0];
    cuts.extend(after_spaces.filter(|&at| starts_with_name(&line[at..], &TIMING)));
    cuts.push(line.len());
    cuts.windows(2).map(|cut| &line[cut[0]..cut[1]]).collect()
}

fn starts_with_name(text: &str, names: &[&str]) -> bool {
    names.iter().any(|name| {
        text.split_at_checked(name.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(name) && rest.starts_with([':', ';'])
        })
    })
}
