//! What a server may reach, whatever its arguments say.

pub mod baseline;
mod credentials;
mod destination;
pub mod draft;
mod view;

pub use credentials::is_credential_file;
pub use destination::{Destination, Host};
pub use view::{ConfinementState, ConfinementView, FileLimit};
