//! Installs and removes the service.
