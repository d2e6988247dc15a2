"""The certificate JSON, and the records that other file formats share with it."""
