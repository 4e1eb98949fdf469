"""Read tables of raters' grades, measure their agreement, and split their cases."""
