//! A slice's name, which is the user's text, and the file name that stands for it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Error;

/// Escaped in full, such a name still fits in a file name.
const MAX_BYTES: usize = 80;
const MAX_FILE_NAME: usize = 255;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Ended slices are deleted by it, so it must be one that nothing else uses.
const SUFFIX: &str = ".gpuslice";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `user` sets it apart from the file that an ended slice of another user has left behind.
    pub fn file_name(&self, user: Option<u32>) -> String {
        let user = user.map(|uid| format!(".{uid}")).unwrap_or_default();
        let escaped = utf8_percent_encode(&self.0, ESCAPED).to_string();
        // The longest names leave room for only five digits.
        let room = MAX_FILE_NAME - escaped.len() - SUFFIX.len();
        format!("{escaped}{user:.room$}{SUFFIX}")
    }

    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        let escaped = path.file_name()?.to_str()?.strip_suffix(SUFFIX)?.split('.').next()?;
        percent_decode_str(escaped).decode_utf8().ok()?.parse().ok()
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim();
        let problem = if name.is_empty() {
            "is empty; give one, or leave it out".into()
        } else if name.len() > MAX_BYTES {
            format!("is too long; keep it to {MAX_BYTES} bytes")
        } else if name.contains(char::is_control) {
            "has a control character; use printable ones".into()
        } else {
            return Ok(Self(name.into()));
        };
        Err(Error::malformed("the name", text, problem))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}
