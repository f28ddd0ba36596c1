"""Array geometry, frames and path loss."""
