//! Moving in from Velero, and out again.
