"""The OECD's and the IEA's public-use files, turned into a study."""
