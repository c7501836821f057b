//! The wire format: lines of `cmd=name key=value …`.

use std::str::FromStr;

/// Longer lines are refused. The longest legal one has about 1,400 bytes.
pub(super) const MAX_LINE: usize = 4096;

/// Cuts a byte stream into messages.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn pop(&mut self) -> Result<Option<Message>, String> {
        let rest = &self.buffer[self.consumed..];
        match rest.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
            Some(end) => {
                self.consumed += end + 1;
                Ok(Some(Message::new(&rest[..end])))
            }
            None if rest.len() < MAX_LINE => Ok(None),
            None => Err(format!("a line is longer than {MAX_LINE} bytes")),
        }
    }
}

/// One line. Its fields come in any order.
#[derive(Debug)]
pub(super) struct Message(String);

impl Message {
    pub(super) fn new(line: &[u8]) -> Self {
        Self(String::from_utf8_lossy(line).into())
    }

    pub(super) fn command(&self) -> &str {
        self.field("cmd").unwrap_or_default()
    }

    pub(super) fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.split(' ');
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.field(name)?.parse().ok()
    }

    /// The last field, `message`, which may hold spaces.
    pub(super) fn text(&self) -> Option<&str> {
        Some(self.0.split_once(" message=")?.1)
    }

    /// Servers may leave out `rc` on success.
    pub(super) fn succeeded(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }

    /// The start of the line, fit for an error message.
    pub(super) fn quoted(&self) -> String {
        format!("{:?}", &self.0[..self.0.floor_char_boundary(120)])
    }
}

/// Makes `text` one line that fits in a message.
pub(super) fn one_line(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_LINE / 2)]
        .trim()
        .replace(char::is_control, " ")
}

/// Comes before each frame of a backtrace in a message, which has no line ends.
pub(super) const FRAME_MARK: &str = "\u{2028}";

pub(super) fn show_frames(text: &str) -> String {
    text.replace(FRAME_MARK, "\n    at ")
}
