"""From a user's file to rows: bytes, then tables, then one file for each tool's export."""
