"""Each guard looks at the state and says what is wrong. The core decides what follows."""
