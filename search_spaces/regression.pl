# Fits a line to flight delays by gradient descent, and prints its validation error after each epoch.
use strict;
use warnings;
use Getopt::Long;

GetOptions("rate=f" => \my $rate, "loss=s" => \my $loss, "delta=f" => \my $delta, "out=s" => \my $out) or exit 2;

open my $file, "<", "flights.csv" or die "flights.csv: $!";
my (undef, @lines) = <$file>;
my (@train, @validation);
for my $index (0 .. $#lines) {
    my ($hour, $distance, $departure, $arrival) = (split /,/, $lines[$index])[2, 6, 7, 8];
    push @{ $index % 5 ? \@train : \@validation }, [[1, $hour / 12, $distance / 1000, $departure / 40], $arrival];
}

my @weights = (0) x 4;

sub error {
    my ($inputs, $delay) = @{ shift() };
    $delay -= $weights[$_] * $inputs->[$_] for 0 .. $#weights;
    return $delay;
}

for my $epoch (1 .. 10) {
    for my $row (@train) {
        my $error = error($row);
        $error = $delta * ($error <=> 0) if $loss eq "huber" && abs($error) > $delta;
        $weights[$_] += $rate * $error * $row->[0][$_] for 0 .. $#weights;
    }
    my $total = 0;
    $total += abs error($_) for @validation;
    printf "epoch=%d mae=%.4f\n", $epoch, $total / @validation;
}

open my $model, ">", "$out/weights.txt" or die "$out: $!";
print $model "@weights\n";
