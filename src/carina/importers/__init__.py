"""Source formats to Graph."""
