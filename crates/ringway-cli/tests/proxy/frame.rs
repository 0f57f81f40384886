//! Redis replies and pushed messages, as trees that keep every byte.

use std::fmt;
use std::io::Read;

use crate::support::{Wire, encoded};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    /// The first byte, which tells the type.
    pub kind: char,
    /// A string's content, or else the rest of the first line.
    pub text: String,
    pub items: Vec<Frame>,
}

impl Frame {
    pub fn is_nil(&self) -> bool {
        matches!((self.kind, &*self.text), ('_' | NIL_STRING, _) | ('*', "-1"))
    }

    pub fn is_error(&self) -> bool {
        self.kind == '-'
    }

    /// Such as `message` or `unsubscribe`, if it is an array or a push.
    pub fn first_word(&self) -> &str {
        self.items.first().map_or("", |it| &it.text)
    }

    pub fn is_message(&self) -> bool {
        matches!(self.first_word(), "message" | "pmessage" | "smessage")
    }

    /// The last string in it, at any depth: a message's payload, or what was popped.
    pub fn last_text(&self) -> &str {
        self.items.last().map_or(&self.text, Self::last_text)
    }

    #[track_caller]
    pub fn number(&self) -> u64 {
        self.last_text().parse().unwrap_or_else(|_| panic!("{self:?} does not end in a number"))
    }
}

/// Tells RESP2's `$-1` from the string `-1`.
const NIL_STRING: char = '∅';

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.items.is_empty() {
            write!(f, "{}{}", self.kind, self.text)
        } else {
            write!(f, "{}{:?}", self.kind, self.items)
        }
    }
}

impl Wire {
    /// `protocol` is 2 or 3.
    pub fn speaking(protocol: u8, port: u16) -> Self {
        let mut wire = Self::to(port);
        wire.succeed(&format!("HELLO {protocol}"));
        wire
    }

    /// Sends one command, whose reply must be no error.
    #[track_caller]
    pub fn succeed(&mut self, command: &str) -> Frame {
        self.send(encoded(command));
        let reply = self.frame();
        assert!(!reply.is_error(), "{command} gave {reply:?}");
        reply
    }

    #[track_caller]
    pub fn frame(&mut self) -> Frame {
        let line = self.line();
        let mut frame =
            Frame { kind: line.as_bytes()[0].into(), text: line[1..].into(), items: Vec::new() };
        match (frame.kind, frame.text.parse::<usize>()) {
            ('$' | '=', Ok(length)) => {
                let mut string = vec![0; length + 2];
                self.0.read_exact(&mut string).unwrap();
                frame.text = string[..length].escape_ascii().to_string();
            }
            ('$', _) => frame.kind = NIL_STRING,
            ('*' | '~' | '>', Ok(count)) => {
                frame.items = (0..count).map(|_| self.frame()).collect()
            }
            ('%', Ok(count)) => frame.items = (0..2 * count).map(|_| self.frame()).collect(),
            _ => {}
        }
        frame
    }
}
