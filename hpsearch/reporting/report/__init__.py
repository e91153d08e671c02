"""report.html: one page that opens offline and says what a search found."""
