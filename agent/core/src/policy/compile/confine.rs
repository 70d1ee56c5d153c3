//! Compiles `confine`.

use super::compiler::Compiler;
use crate::confine::Destination;
use crate::policy::At;
use crate::policy::confine::{Confine, FileRights, Place};
use crate::policy::document::WrittenConfine;

const MAX_PLACES: usize = 200;
/// A name takes several of the kernel's rules.
const MAX_DESTINATIONS: usize = 64;

impl Compiler {
    pub(super) fn confine(&mut self, written: &At<WrittenConfine>) -> Confine {
        let mut files = None;
        if written.read.is_some() || written.write.is_some() {
            files = Some(FileRights {
                read: self.places(written.read.as_deref().unwrap_or_default()),
                write: self.places(written.write.as_deref().unwrap_or_default()),
            });
        } else if written.network.is_none() {
            let fix = "add `read`, `write` or `network`; an empty list allows none";
            self.error_at(written.place(), "this would confine nothing", fix);
        }
        Confine {
            id: self.id("/confine", written.place()),
            file: self.file.name.clone(),
            enforced: self.file.enforced,
            files,
            network: written.network.as_ref().map(|it| self.destinations(it)),
        }
    }

    fn places(&mut self, written: &[At<String>]) -> Vec<Place> {
        self.check_length(written, MAX_PLACES);
        let places = written
            .iter()
            .map(|it| Place::parse(it).map_err(|mistake| mistake.or_at(it.place())));
        places.filter_map(|place| self.ok(place)).collect()
    }

    fn destinations(&mut self, written: &[At<String>]) -> Vec<Destination> {
        self.check_length(written, MAX_DESTINATIONS);
        let mut destinations = Vec::new();
        for text in written {
            match Destination::parse(text) {
                Ok(destination) => destinations.push(destination),
                Err(why) => {
                    let fix =
                        r#"write it as api.github.com:443, 10.0.0.0/8, "[::1]:80" or "*:443""#;
                    self.error_at(text.place(), why, fix);
                }
            }
        }
        destinations
    }

    fn check_length(&mut self, list: &[At<String>], max: usize) {
        if let Some(excess) = list.get(max) {
            let message = format!("this list may have at most {max} items");
            self.error_at(excess.place(), message, "name wider ones");
        }
    }
}
