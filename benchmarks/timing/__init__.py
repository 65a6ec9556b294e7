"""The time and peak memory of each public function and command, each in a process of its own."""
