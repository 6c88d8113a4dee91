"""What an operator does to a gateway: upkeep commands, copies, status and the doctor."""
