"""Operations on symbols, each of which adds statements to a routine."""
