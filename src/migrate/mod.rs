//! Moving in from Velero.
