"""What cells mean: numbers, dates, booleans and missing values, in the ways people write them."""
