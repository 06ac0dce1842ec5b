"""From bytes to a table, and from a table to conversations. The public sets and questions too."""
