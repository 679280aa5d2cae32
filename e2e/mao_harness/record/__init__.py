"""`mao-e2e record`: turns an interactive session into a cassette and a pytest file."""
