"""What a program does with files, the network, DNS and HTTP, as events in AppScope's format."""
