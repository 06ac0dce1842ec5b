"""Other tools' files as flat records, one module for each tool."""
