//! Texts from a grammar, and damage to them.

use fastrand::Rng;

/// Names, each with its alternatives between `|`. In those, `<name>` stands for one of that name's,
/// and `<1-31>` for a number, which has leading zeros if `<01-31>` does.
#[derive(Clone, Copy)]
pub struct Grammar(pub &'static [(&'static str, &'static str)]);

const EDGES: &str = "0 1 -1 7 00 24 31 32 53 60 128 366 1969 5000 5001 9999 65536 1000000 2147483648 \
    4294967295 4294967296 9223372036854775807 -9223372036854775808 18446744073709551615 \
    340282366920938463463374607431768211456 1e309 0.5 +1";

/// Separators, and characters whose length or case is a trap.
const ODD: &str = " \t\r\n\0,;:=-+/*?#@&%.\"'\\()[]{}éßİ٣\u{a0}\u{2028}\u{feff}\u{10ffff}";

impl Grammar {
    pub(super) fn input(self, start: &str, rng: &mut Rng) -> String {
        let mut text = self.expand(start, rng);
        for _ in 0..[0, 0, 0, 1, 1, 1, 2, 5][rng.usize(..8)] {
            text = self.damage(&text, rng);
        }
        text
    }

    fn expand(self, name: &str, rng: &mut Rng) -> String {
        let Some((_, choices)) = self.0.iter().find(|it| it.0 == name) else {
            let (least, most) = name.split_once('-').unwrap_or_else(|| panic!("no <{name}>"));
            let number = rng.u64(least.parse::<u64>().unwrap()..=most.parse().unwrap());
            return format!("{number:0width$}", width = least.len());
        };
        let mut parts = rng.choice(Vec::from_iter(choices.split('|'))).unwrap().split(['<', '>']);
        let mut text = parts.next().unwrap().to_owned();
        while let Some((name, rest)) = parts.next().zip(parts.next()) {
            text += &(self.expand(name, rng) + rest);
        }
        text
    }

    fn damage(self, text: &str, rng: &mut Rng) -> String {
        let mut tokens = tokens(text);
        let at = rng.usize(..tokens.len());
        let some = at..tokens.len().min(at + rng.usize(1..=8));
        let phrase = |rng: &mut Rng| self.expand(self.0[rng.usize(..self.0.len())].0, rng);
        let odd = rng.choice(Vec::from_iter(ODD.chars())).unwrap();
        match rng.u8(..12) {
            0 => tokens[at].clear(),
            1 => drop(tokens.drain(some)),
            2 => tokens.truncate(at),
            3 => tokens[some].reverse(),
            4 => tokens[at] = phrase(rng),
            5 => tokens[at] += &phrase(rng),
            6 => tokens[at].push(odd),
            7 => {
                let middle = tokens[at].floor_char_boundary(rng.usize(..8));
                tokens[at].insert(middle, odd);
            }
            8 => tokens[some].iter_mut().for_each(|it| *it = it.to_lowercase()),
            9 => {
                // Up to 4,096 times, and less than 100 kB.
                let (piece, times) = (tokens[some].concat(), 1 << rng.u8(..13));
                tokens[at].insert_str(0, &piece.repeat(times.min(100_000 / (piece.len() + 1))));
            }
            _ => {
                let is_number = |it: &&mut String| it.starts_with(|c: char| c.is_ascii_digit());
                if let Some(number) =
                    rng.choice(Vec::from_iter(tokens.iter_mut().filter(is_number)))
                {
                    *number = rng.choice(Vec::from_iter(EDGES.split(' '))).unwrap().into();
                }
            }
        }
        tokens.concat()
    }
}

/// Words, numbers and single other characters. There is always one, which may be empty.
fn tokens(text: &str) -> Vec<String> {
    let chars = Vec::from_iter(text.chars());
    let belong = |a: &char, b: &char| {
        a.is_ascii_digit() && b.is_ascii_digit() || a.is_alphabetic() && b.is_alphabetic()
    };
    chars.chunk_by(belong).map(String::from_iter).chain([String::new()]).collect()
}
